"""Flags and files, turned into one frozen, validated value."""
