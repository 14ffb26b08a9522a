"""The C interface of a bundle: detops.h, libdetops.so, and a header for each model."""
