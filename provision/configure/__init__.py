"""Layers, their digests, and the Ansible runs that apply them."""
