---
system_apt: []
system_disks: []
system_lock_timeout: 900
