---
- name: Clone repositories
  ansible.builtin.git:
    repo: "{{ item.url }}"
    version: "{{ item.commit }}"
    refspec: "{{ item.refspec | default(omit) }}"
    dest: $HOME/{{ item.name }}
  environment:
    GIT_TERMINAL_PROMPT: "0"
  loop: "{{ repos_wanted }}"
  loop_control:
    label: "{{ item.name }}"
