---
argument_specs:
  main:
    short_description: Prepare a worker's system. Without sudo, tuning is skipped and packages or disks fail.
    options:
      system_apt:
        type: list
        elements: str
        default: []
        description: Debian packages to install.
      system_disks:
        type: list
        elements: dict
        default: []
        description: Attached disks to mount, each with C(device), C(mount), C(read_only) and C(format).
      system_lock_timeout:
        type: int
        default: 900
        description: Seconds to wait while another program holds apt's or dpkg's lock.
