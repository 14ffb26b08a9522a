"""How kernels run: `cpu` and `cuda` hold each stage's strategies and their knobs, and `isa` the primitives."""
