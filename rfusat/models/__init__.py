"""Networks that take raw input, and the fast view that attacks run on."""
