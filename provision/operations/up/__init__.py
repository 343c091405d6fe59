"""`up`: resolve the inputs, observe the cloud, run the preflight, then apply or print a dry run."""
