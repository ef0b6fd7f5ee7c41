"""Bayesian PMF by MCMC."""
