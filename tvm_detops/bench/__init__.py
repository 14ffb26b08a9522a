"""Public calls on realistic inputs, timed beside their peers. Only `detops bench` loads it."""
