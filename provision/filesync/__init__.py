"""Send code, secrets and the user's files to workers, and pull files back."""
