"""Strict stand-ins for the vendors' runtimes, which need hardware."""
