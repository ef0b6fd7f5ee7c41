"""What is believed about the rows before their ratings are seen: small-matrix mathematics in NumPy."""
