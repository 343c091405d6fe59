---
# Or, in place of tpuvm_env, tpuvm_lock: the path of a tpuvm.lock.
tpuvm_env: jax-0.10
variables_values:
  TEAM: speech
setup_command: python -c 'import sys; print(sys.version)'
