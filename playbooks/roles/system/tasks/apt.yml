---
- name: Install system packages
  become: true
  tpuvm.workers.apt_packages:
    names: "{{ system_apt }}"
    lock_timeout: "{{ system_lock_timeout }}"
