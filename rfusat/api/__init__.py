"""Whole jobs, composed from the packages below."""
