"""Runs on workers, with the system's Python (3.8 and up) and its standard library alone.

The laptop copies this package to each worker and starts it over SSH, once for each request.
"""
