"""Look-ups over data files. A new TPU size or framework release is a data change."""
