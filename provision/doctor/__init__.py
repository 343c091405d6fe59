"""Prove that a slice works, or say why it does not."""
