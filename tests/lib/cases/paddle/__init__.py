"""Random calls of Paddle's operators."""
