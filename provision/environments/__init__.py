"""Resolving an environment and the user's requirements into a lock."""
