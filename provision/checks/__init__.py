"""Judge facts and logs: `check`, a worker's findings, and the signatures of known failures."""
