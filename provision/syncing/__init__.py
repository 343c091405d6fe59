"""Code, secrets and files from the laptop to every worker, and results back."""
