"""Runs on workers, with the system's Python (3.8 and up) and its standard library alone.

The laptop copies this package to each worker. A request names a verb, `module.function`, and gets a process of its own.
"""
