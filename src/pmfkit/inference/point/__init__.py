"""Point estimates: ALS and SGD."""
