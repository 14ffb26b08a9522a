"""Public calls on generated inputs. The benchmark and the tuner share them, with different seeds and sizes."""
