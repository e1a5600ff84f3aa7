"""Plots, tables and pages. They read results and compute none."""
