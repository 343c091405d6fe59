"""The back end for the Cloud TPU API, which has nodes and queued resources."""
