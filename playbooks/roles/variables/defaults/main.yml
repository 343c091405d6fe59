---
variables_values: {}
variables_worker: 0
variables_slice: 0
variables_addresses: [127.0.0.1]
