"""How kernels run. `spaces` lists the choices, without importing TVM; `cpu` and `cuda` carry them out."""
