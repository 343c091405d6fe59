"""`--controller cloud`: a small VM that runs a queue or a recovery, so that the user's machine can be switched off.

`on_vm/` is what runs there. The rest makes the VM, finds it again and talks to it.
"""
