---
- name: Install uv and Python
  tpuvm.workers.uv_python:
    version: "{{ python_version }}"
    mirror: "{{ python_mirror }}"
    uv_version: "{{ python_uv_version }}"
    uv_sha256: "{{ python_uv_sha256 }}"
