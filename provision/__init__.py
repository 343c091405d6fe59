"""tpuvm: a Cloud TPU VM or pod as a ready, reproducible machine."""
