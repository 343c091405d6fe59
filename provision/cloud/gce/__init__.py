"""The back end for Compute Engine, where one host is an instance and a pod is a managed instance group."""
