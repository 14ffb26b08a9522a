"""The real frameworks behind our signatures, on NumPy arrays. Importing a module skips if its framework is missing."""
