"""Grids of runs over seeds, and the built-in studies."""
