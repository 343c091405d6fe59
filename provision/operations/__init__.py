"""One verb to a file, each starting from a slice's name."""
