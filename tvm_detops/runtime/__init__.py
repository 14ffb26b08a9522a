"""Finding, loading and calling compiled kernels. It imports `tvm` only to build one that is missing."""
