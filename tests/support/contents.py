"""An environment's files, in a form that two machines can be compared by."""

import hashlib

# Installers write paths and times into these.
BOOKKEEPING = ("RECORD", "direct_url.json", "uv_cache.json", "pyvenv.cfg")


def contents(home):
    folder = (home / ".tpuvm/env").resolve()
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {
        str(path.relative_to(folder)): hashlib.sha256(
            path.read_bytes()
            .replace(bytes(folder), b"ENV")
            .replace(bytes(home), b"HOME")
            .replace(folder.name.encode(), b"ID")
        ).hexdigest()
        for path in files
        if "__pycache__" not in path.parts and path.name not in (*BOOKKEEPING, "tpuvm.json")
    }
