"""What a command is about: a name, its settings and its cloud."""
