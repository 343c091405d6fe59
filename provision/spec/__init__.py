"""Flags and files, turned into one immutable, validated value."""
