"""How far a measured figure can be trusted."""

import math

Z_95 = 1.959964


def wilson_interval(accuracy: float, frames: int) -> tuple[float, float]:
    """The 95% score interval of a proportion, which stays inside [0, 1]."""
    widening = Z_95**2 / frames
    centre = (accuracy + widening / 2) / (1 + widening)
    half = math.sqrt(widening * accuracy * (1 - accuracy) + widening**2 / 4) / (1 + widening)
    return max(centre - half, 0.0), min(centre + half, 1.0)
