"""All that a model knows, by index, and the steps that every use of it shares."""
