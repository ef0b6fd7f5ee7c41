"""What is believed about the rows before their ratings are seen. `base` has the interface that the sampler uses."""
