"""Probabilistic matrix factorization."""
