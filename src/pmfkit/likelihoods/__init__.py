"""How a rating arises from the dot product of two rows."""
