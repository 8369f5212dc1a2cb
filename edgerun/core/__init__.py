"""Specs, settings, geometry, buffers and limits: the terms that every other layer shares."""
