---
framework: jax
python: "3.11"
glibc: "2.31"
chips: [v3, v4, v5e, v5p, v6e] # for v2, this libtpu cannot compile even a small all-reduce
pins:
  - jax[tpu]==0.7.2
  - jaxlib==0.7.2
  - libtpu==0.0.23
variables:
  JAX_PLATFORMS: tpu,cpu # named, so that a TPU that fails to start is an error and not a slow run on the CPU
  TPU_LIBRARY_PATH: ${SITE_PACKAGES}/libtpu/libtpu.so
