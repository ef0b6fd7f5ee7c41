"""Data to try pmfkit on: simulated with known parameters, or downloaded from GroupLens."""

from pmfkit.datasets.movielens import movielens
from pmfkit.datasets.simulator import Simulation, simulate

__all__ = ["Simulation", "movielens", "simulate"]
