"""The run folder: recipe, history, checkpoints and results."""
