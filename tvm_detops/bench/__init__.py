"""`detops bench`: our public calls beside their peers, on the same inputs and one thread."""
