---
python_version: >-
  {{ lookup('tpuvm.workers.lock', path=tpuvm_lock | default(''), env=tpuvm_env | default('base')).environment.python }}
python_mirror: ""
python_uv_version: 0.13.15
python_uv_sha256: 58264a947daa2a6da71cd7d63542c0cb3369e70aec905fa13d936d7c67c93b28
