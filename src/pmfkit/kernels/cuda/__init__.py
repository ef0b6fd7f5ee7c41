"""Kernels for NVIDIA GPUs. Only the CUDA back end imports them, since they need the `cuda` extra."""
