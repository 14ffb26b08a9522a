"""Plain data that the run-time half and the compiler half both read. Nothing here imports TVM."""
