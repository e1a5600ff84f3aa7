"""Threats, and the searches over them."""
