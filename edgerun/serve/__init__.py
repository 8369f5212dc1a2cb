"""`edgerun serve`: one process owns the chip, and shares it. Needs the `serve` extra."""
