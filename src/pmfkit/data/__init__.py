"""Ids, ratings, and the files that they come from and go to."""

from pmfkit.data.ids import Ids, as_ids
from pmfkit.data.ratings import Ratings
from pmfkit.data.reading import read_ratings
from pmfkit.data.splitting import folds, split

__all__ = ["Ids", "Ratings", "as_ids", "folds", "read_ratings", "split"]
