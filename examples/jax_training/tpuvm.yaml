name: demo
type: v3-32
env: jax-0.10
workdir: .
