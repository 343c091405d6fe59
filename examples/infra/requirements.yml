---
# ansible-galaxy collection install -r requirements.yml
# Put the address of your clone or fork of tpuvm in place of /PATH/TO/tpuvm, and a tag in place of HEAD.
collections:
  - name: git+file:///PATH/TO/tpuvm#/playbooks/
    type: git
    version: HEAD
