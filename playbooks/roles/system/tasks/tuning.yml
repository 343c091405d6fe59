---
- name: Tune the system
  become: true
  tpuvm.workers.system_tuning:
    root: "{{ system_admin.root }}"
