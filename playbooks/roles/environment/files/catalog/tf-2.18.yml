---
framework: tensorflow
python: "3.11"
glibc: "2.31"
hosts: pod
chips: [v2, v3, v4, v5e, v5p, v6e]
runtime_version: tpu-vm-tf-2.18.0-pod-pjrt
pins:
  - tensorflow-tpu==2.18.0
  # The client looks its pod up in the TPU API with these, and TensorFlow does not declare them.
  - google-api-python-client==2.204.1
  - oauth2client==4.1.3
omit: # the runtime's container on each worker drives the chips
  - libtpu
client_variables:
  TPU_NAME: ${NODE_ID}
  TPU_LOAD_LIBRARY: "0"
