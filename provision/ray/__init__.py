"""One Ray cluster over one or more slices."""
