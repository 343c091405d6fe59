"""Images: packed, built environments, and the stores that hold them."""
