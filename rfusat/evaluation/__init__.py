"""Accuracy under attack, stability and the masking audit."""
