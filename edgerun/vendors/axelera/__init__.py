"""The Axelera Metis."""
