"""Plain NumPy versions of the operators. They are slow, and import nothing from tvm_detops."""
