"""What the tests run on: back ends, guarded memory, generated inputs and comparisons."""
