---
environment_workdir: ""
environment_image: ""
environment_identity: ""
environment_rebuild: false
