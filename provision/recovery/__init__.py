"""Bring a job back after it has lost its slice."""
