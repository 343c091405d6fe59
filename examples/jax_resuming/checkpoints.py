"""The latest checkpoint in TPUVM_OUTPUTS, a bucket or a folder. It is replaced in one step, so never half written."""

import io
import os
from pathlib import Path

import numpy as np
from google.cloud import storage

PLACE = f"{os.environ['TPUVM_OUTPUTS']}/checkpoint.npz"
BLOB = storage.Blob.from_uri(PLACE, storage.Client()) if PLACE.startswith("gs://") else None


def save(arrays: dict[str, np.ndarray]) -> None:
    np.savez(content := io.BytesIO(), **arrays)
    if BLOB:
        BLOB.upload_from_string(content.getvalue())
    else:
        Path(f"{PLACE}.new").write_bytes(content.getvalue())
        os.replace(f"{PLACE}.new", PLACE)


def load() -> dict[str, np.ndarray] | None:
    if not (BLOB or Path(PLACE)).exists():
        return None
    return dict(np.load(io.BytesIO(BLOB.download_as_bytes()) if BLOB else PLACE))
