"""Connections to workers and fan-out over them. It is handed addresses and keys, and knows no cloud."""
