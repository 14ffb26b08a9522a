"""The references against the frameworks themselves, where those are installed. Each file can run alone."""
