"""The fitted model: one immutable type, whichever method made it."""

from pmfkit.model.model import Model, load
from pmfkit.model.summary import Summary

__all__ = ["Model", "Summary", "load"]
