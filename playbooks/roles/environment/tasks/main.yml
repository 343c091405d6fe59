---
- name: Install the environment
  tpuvm.workers.locked_environment:
    lock: "{{ environment_lock }}"
    workdir: "{{ environment_workdir }}"
    image: "{{ environment_image }}"
    identity: "{{ environment_identity }}"
    rebuild: "{{ environment_rebuild }}"
