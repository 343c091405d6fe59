---
framework: torch_xla
python: "3.11"
glibc: "2.35" # the wheel's tag says 2.28, but its symbols need this
chips: [v2, v3, v4, v5e, v5p, v6e]
pins: # torch_xla does not depend on torch, so nothing else holds the two together
  - torch==2.9.0
  - torch_xla[tpu]==2.9.0
  - libtpu==0.0.21
variables:
  PJRT_DEVICE: TPU
  TPU_LIBRARY_PATH: ${SITE_PACKAGES}/libtpu/libtpu.so
