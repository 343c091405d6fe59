# tpuvm up east && tpuvm up west && tpuvm ray up east west
# tpuvm run east --worker 0 -- python sweep.py
type: v4-16
env: jax-0.10
requirements: ["ray[default]"]
workdir: .
