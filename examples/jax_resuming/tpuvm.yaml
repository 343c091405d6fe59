# B=gs://MY-BUCKET
# tpuvm up --var DATA=$B/data.npz --outputs $B/run-1 --compile-cache $B/compile-cache
# tpuvm run --worker 0 -- python data.py
# tpuvm run --recover --then down -- python train.py
# With --local, make a bucket with `tpuvm local bucket NAME`, and try a preemption with `tpuvm local preempt resuming`.
name: resuming
type: v4-16
env: jax-0.10
spot: true
requirements: [google-cloud-storage]
workdir: .
variables:
  JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS: 0 # By default JAX keeps only what took a second, and this model is tiny.
