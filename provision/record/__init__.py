"""The record in `outputs`: attempts, queues and slices' hours. Whoever can write there may have written anything."""
