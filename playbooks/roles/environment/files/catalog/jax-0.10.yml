---
framework: jax
python: "3.11"
glibc: "2.31"
chips: [v2, v3, v4, v5e, v5p, v6e, tpu7x]
pins:
  - jax[tpu]==0.10.2
  - jaxlib==0.10.2
  - libtpu==0.0.42.1
variables:
  JAX_PLATFORMS: tpu,cpu # named, so that a TPU that fails to start is an error and not a slow run on the CPU
  TPU_LIBRARY_PATH: ${SITE_PACKAGES}/libtpu/libtpu.so
