"""Other libraries at their best: one thread, tensors made beforehand, no copy of the outputs.

Each is imported only when it is prepared, so that a missing one is reported and the rest still run.
"""
