"""Failures that are not a bad argument. A bad argument raises `ValueError` or `TypeError`."""


class DetopsError(RuntimeError):
    """A kernel could not be found, loaded, built or tuned. The message says why, and what to do."""


class NewerFormatError(DetopsError):
    """A later release wrote the file, so it is not damaged, and must not be replaced."""
