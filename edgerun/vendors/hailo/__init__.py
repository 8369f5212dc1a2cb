"""The Hailo-8, 8L and 10H."""
