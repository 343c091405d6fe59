---
variables_values: {}
variables_launch: {}
variables_pod: ""
variables_worker: "{{ groups[variables_pod].index(inventory_hostname) if variables_pod else 0 }}"
variables_slice: 0
variables_addresses: >-
  {{ groups[variables_pod] | map('extract', hostvars, 'internal_ip') | list if variables_pod else ['127.0.0.1'] }}
