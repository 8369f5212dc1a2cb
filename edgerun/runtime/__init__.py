"""One frame's way through the stages, the dispatcher, recovery and statistics."""
