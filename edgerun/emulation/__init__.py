"""Runs a build with no accelerator: the build's own bytes, computed by its float network."""
