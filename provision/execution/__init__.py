"""Processes on the workers of a `Fleet`: start them, follow their output, end them, read their metrics."""
