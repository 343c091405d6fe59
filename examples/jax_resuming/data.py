"""The training data, which is read from the gs:// address in DATA. `python data.py` puts a sample there."""

import io
import os

import numpy as np
from google.cloud import storage

ROWS, FEATURES = 4096, 8


def sample() -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, FEATURES))
    return {"x": x, "y": np.sin(x @ random.normal(size=FEATURES) / FEATURES**0.5)}


def _blob() -> storage.Blob:
    return storage.Blob.from_uri(os.environ["DATA"], storage.Client())


def load() -> dict[str, np.ndarray]:
    """Without DATA, the sample is made on the spot."""
    if "DATA" not in os.environ:
        return sample()
    return dict(np.load(io.BytesIO(_blob().download_as_bytes())))


if __name__ == "__main__":
    np.savez(content := io.BytesIO(), **sample())
    _blob().upload_from_string(content.getvalue())
