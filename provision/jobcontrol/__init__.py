"""Jobs by a slice's name: start, list, follow, cancel and recover them."""
