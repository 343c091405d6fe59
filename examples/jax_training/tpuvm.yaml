# tpuvm up && tpuvm run -- python train.py
name: demo
type: v3-32
env: jax-0.10
workdir: .
