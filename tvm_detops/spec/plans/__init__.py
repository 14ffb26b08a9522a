"""Plans: what a kernel computes, as a short declaration that every back end lowers in its own way."""
