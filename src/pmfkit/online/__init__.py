"""Changes without a full fit: visitors, updates, forgetting, and the start of a refit."""
