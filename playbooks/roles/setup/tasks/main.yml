---
- name: Run the setup command
  tpuvm.workers.setup_command:
    command: "{{ setup_command }}"
    workdir: "{{ setup_workdir }}"
  when: setup_command | length > 0
