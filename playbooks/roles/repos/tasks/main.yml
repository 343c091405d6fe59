---
- name: Clone repositories
  tpuvm.workers.git_checkout:
    url: "{{ item.url }}"
    name: "{{ item.name }}"
    commit: "{{ item.commit }}"
    branch: "{{ item.branch | default('') }}"
    refspec: "{{ item.refspec | default('') }}"
  loop: "{{ repos_wanted }}"
  loop_control:
    label: "{{ item.name }}"
