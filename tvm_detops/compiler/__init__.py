"""Building bundles and tuning kernels. TVM is imported only once something has to be compiled."""
