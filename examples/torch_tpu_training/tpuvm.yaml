# tpuvm up && tpuvm run -- torchrun train.py
name: torch-tpu-example
type: v6e-16
env: torch-tpu
workdir: .
