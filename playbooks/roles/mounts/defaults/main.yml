---
mounts_wanted: []
mounts_cache_mb: 4096
mounts_endpoint: ""
mounts_gcsfuse_url: https://conda.anaconda.org/conda-forge/linux-64/gcsfuse-40.0.0-hb9d3cd8_0.conda
mounts_gcsfuse_sha256: d86a52e066098626083ab06ac4b1f2599a43c64f165f4945408bb9c5bd0d8a47
