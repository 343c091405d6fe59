# tpuvm submit --outputs gs://MY-BUCKET/runs --each LR=0.1,0.03 --each SEED=0,1 --parallel 2 -- python train.py
# tpuvm queue --wait
# tpuvm logs ID
# Add --controller cloud to the first, and the sweep goes on with your laptop closed.
# With --local, make a bucket with `tpuvm local bucket NAME`, and try a preemption with `tpuvm local preempt sweep-q0`.
name: sweep
type: v6e-1
env: jax-0.10
spot: true
requirements: [google-cloud-storage]
workdir: .
budget: 5
