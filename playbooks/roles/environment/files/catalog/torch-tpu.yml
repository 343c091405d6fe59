---
framework: torch_tpu
python: "3.12"
glibc: "2.31"
chips: [v5e, v5p, v6e, tpu7x]
pins:
  - torch==2.14.1
  - torch-tpu==0.2.0
  - libtpu==0.0.53.3
