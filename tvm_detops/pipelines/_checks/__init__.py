"""Signs that a model's outputs contradict its pipeline. Nothing here computes a result, so it may use NumPy."""
