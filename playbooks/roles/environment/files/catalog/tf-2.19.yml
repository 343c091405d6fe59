---
framework: tensorflow
python: "3.11"
glibc: "2.31"
hosts: one
chips: [v2, v3, v4, v5e, v5p, v6e]
pins:
  - tensorflow-tpu==2.19.1
  - libtpu==0.0.10
variables:
  TPU_NAME: local
  NEXT_PLUGGABLE_DEVICE_USE_C_API: "true"
  TF_PLUGGABLE_DEVICE_LIBRARY_PATH: ${SITE_PACKAGES}/libtpu/libtpu.so
  TPU_LIBRARY_PATH: ${SITE_PACKAGES}/libtpu/libtpu.so
