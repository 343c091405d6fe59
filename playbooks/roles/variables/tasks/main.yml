---
- name: Write the variables
  tpuvm.workers.login_variables:
    variables: "{{ variables_values }}"
    index: "{{ variables_worker }}"
    slice: "{{ variables_slice }}"
    addresses: "{{ variables_addresses }}"
