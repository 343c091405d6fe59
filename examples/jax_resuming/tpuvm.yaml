# tpuvm up --outputs gs://MY-BUCKET/run-1 && tpuvm run --recover --then down -- python train.py
# With --local, give a folder as --outputs, and try a preemption with `tpuvm local preempt resuming`.
name: resuming
type: v4-16
env: jax-0.10
spot: true
requirements: [google-cloud-storage]
workdir: .
