"""`up`, `down` and the rest of a slice's life: observe, plan, act."""
