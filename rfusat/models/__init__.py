"""Networks that take raw input."""
