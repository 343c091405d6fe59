---
- name: Write the variables
  tpuvm.workers.login_variables:
    variables: "{{ variables_values }}"
    launch: "{{ variables_launch }}"
    index: "{{ variables_worker }}"
    slice: "{{ variables_slice }}"
    addresses: "{{ variables_addresses }}"
