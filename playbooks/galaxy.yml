---
namespace: tpuvm
name: workers
version: 0.1.0
readme: README.md
authors:
  - The tpuvm maintainers
description: Set up Cloud TPU workers with a locked Python environment, variables and repositories.
tags: [cloud, linux, tools]
license_file: LICENSE
build_ignore: [.ansible-lint]
