---
- name: Mount disks
  become: true
  tpuvm.workers.data_disks:
    root: "{{ system_admin.root }}"
    disks: "{{ system_disks }}"
