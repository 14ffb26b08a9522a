"""Boards, over TVM RPC: deploying, checking and timing kernels on them, and the servers that they run."""
