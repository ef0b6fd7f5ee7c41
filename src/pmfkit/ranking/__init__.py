"""The ranker, which scores how likely a user is to interact with an item, and the search for the best items."""
