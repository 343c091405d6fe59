---
framework: torch_xla
python: "3.11"
glibc: "2.31"
chips: [v2, v3, v4, v5e, v5p, v6e]
pins: # torch_xla does not depend on torch, so nothing else holds the two together
  - torch==2.7.0
  - torch_xla[tpu]==2.7.0
  - libtpu==0.0.11.1
variables:
  PJRT_DEVICE: TPU
  TPU_LIBRARY_PATH: ${SITE_PACKAGES}/libtpu/libtpu.so
