"""The APIs that make slices. Their names are stored, and must never change."""

TPU_API = "tpu-api"  # Stored data that names no back end means this one.
COMPUTE_ENGINE = "compute-engine"
TITLES = {TPU_API: "the Cloud TPU API", COMPUTE_ENGINE: "Compute Engine"}

IMAGE_PROJECT = "ubuntu-os-accelerator-images"  # Google keeps its TPU images for Compute Engine here.
GOOGLE_IMAGES = "ubuntu-accel-"  # Their names start with this.
BOOT_DISK_GB = 100  # Google's own default of 10 GB does not hold PyTorch, let alone a model.
