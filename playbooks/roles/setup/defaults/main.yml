---
setup_command: ""
setup_workdir: ""
