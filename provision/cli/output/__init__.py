"""Draw progress, results and errors on the terminal."""
