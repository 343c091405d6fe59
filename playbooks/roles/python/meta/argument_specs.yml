---
argument_specs:
  main:
    short_description: Install uv, and a Python of the given version if the worker has none.
    options:
      python_version:
        type: str
        description: The version, such as C(3.11). By default, that of C(tpuvm_lock) or C(tpuvm_env).
      python_mirror:
        type: str
        description: Where to download Python, in place of uv's default.
      python_uv_version:
        type: str
        description: The release of uv to take from the package index.
      python_uv_sha256:
        type: str
        description: The SHA-256 of that release's x86-64 Linux wheel.
