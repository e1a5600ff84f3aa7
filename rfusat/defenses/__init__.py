"""Training objectives: the base methods and the Ulam conditions."""
