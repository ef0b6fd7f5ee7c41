"""Compiled loops. Numba is imported here and nowhere else; callers validate every index first."""
