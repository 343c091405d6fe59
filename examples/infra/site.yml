---
# tpuvm inventory > hosts.yml, or any inventory of your own with a group named workers
# ansible-playbook -i hosts.yml site.yml
- name: Set up the workers
  ansible.builtin.import_playbook: tpuvm.workers.apply

- name: Add what is our own
  hosts: workers
  gather_facts: false
  tasks:
    - name: Leave a note for whoever logs in
      ansible.builtin.copy:
        dest: $HOME/README.txt
        content: "This is worker {{ variables_worker | default(0) }} of the {{ variables_values.TEAM }} team.\n"
        mode: "0644"
