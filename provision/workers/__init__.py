"""Reach a slice's workers over SSH, and ask what they are enforcing."""
