"""Public calls on realistic inputs: beside their peers for `detops bench`, and as the workloads of `detops tune`."""
