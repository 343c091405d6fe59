# tpuvm up && tpuvm run -- python train.py
name: torch-example
type: v3-8
env: pt-2.x
workdir: .
