"""Half-sweeps on an NVIDIA GPU. These modules need the `cuda` extra."""
