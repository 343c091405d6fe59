name: lm
type: v4-16
requirements: pyproject.toml
python: "3.12"
resolution: lowest-direct
omit: [tensorflow]
