"""What a back end does. Everything else is shared, so both make the same frames from a seed."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rfusat.simulation.framing import Excerpts


class Backend(Protocol):
    """`transmit` and `propagate` are called from several threads at once."""

    def provenance(self) -> dict[str, Any]:
        """`backend`, its name; `versions` of its libraries; `flowgraphs`, by what each made."""

    def is_analogue(self, name: str) -> bool:
        """Whether the class sends audio, and not symbols."""

    def transmit(self, name: str, message: NDArray, factor: int) -> NDArray[np.complex64]:
        """Modulate a stream of bytes or audio, at `factor` I/Q samples per item."""

    def propagate(self, excerpts: Excerpts) -> NDArray[np.complex64]:
        """[count, frame length]: each excerpt after its own channel, before noise."""

    def close(self) -> None:
        """End any work in progress and release what the back end holds."""
