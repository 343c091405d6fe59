"""Compute Engine in the local cloud: TPU VMs, their managed instance groups, and ordinary small VMs."""
