"""Keeps what a device answered, and answers from that with no device."""
