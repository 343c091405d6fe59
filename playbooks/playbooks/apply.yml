---
- name: Set up TPU workers
  hosts: "{{ tpuvm_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Include the layers that each worker needs
      ansible.builtin.include_role:
        name: tpuvm.workers.{{ tpuvm_layer }}
      loop: "{{ tpuvm_layers | default(['system', 'variables', 'repos', 'python', 'environment', 'setup']) }}"
      loop_control:
        loop_var: tpuvm_layer
