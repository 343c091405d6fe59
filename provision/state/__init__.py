"""What the laptop keeps: where to look for each name, our SSH key, and who is working on what."""
