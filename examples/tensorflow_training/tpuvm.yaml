# tpuvm up && tpuvm run -- python train.py
# For a pod, add --type v3-32 to `up`, after deleting tpuvm.lock: pods need another TensorFlow.
name: tf-example
type: v3-8
env: tf-2.x
workdir: .
