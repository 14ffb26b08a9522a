"""Detection plans on a CPU: one lazy loop, which sorts and decodes only as far as suppression reads."""
