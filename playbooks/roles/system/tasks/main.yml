---
- name: Ask for admin rights
  tpuvm.workers.admin_facts:
    needed_for: "{{ 'apt' if system_apt else 'disks' if system_disks else '' }}"
  register: system_admin

- name: Include the tasks that need them
  ansible.builtin.include_tasks: "{{ system_part }}.yml"
  loop: "{{ ['tuning'] + (['apt'] if system_apt else []) + (['disks'] if system_disks else []) }}"
  loop_control:
    loop_var: system_part
  when: system_admin.granted
