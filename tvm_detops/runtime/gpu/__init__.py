"""Calling kernels on the caller's GPU tensors, with memory and streams from the caller's own array library."""
