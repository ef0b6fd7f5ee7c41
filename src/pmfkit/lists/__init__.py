"""Top-N lists and similar items, from a request to the columns of its answer."""
