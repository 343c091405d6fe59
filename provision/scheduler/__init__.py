"""A queue of jobs: a durable list in one folder, and the controller that runs it on slices of its own."""
