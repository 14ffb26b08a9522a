"""The few operations that the strategies ask of an instruction set."""
