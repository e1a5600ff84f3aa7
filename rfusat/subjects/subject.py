"""What attacks know of a classifier."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor

Loss = Callable[..., Tensor]
"""`loss(logits, *labels)` gives one value per sample."""


class Subject(ABC):
    """A classifier under test. It takes any number of samples, and changes nothing of its own."""

    classes: int
    chunk: int  # samples that it best takes at once
    direction: str  # where `gradient` comes from, in words for the results
    offers: str = "gradients"  # or, to a search that can do without them, "scores" or "labels"
    has_gradients: bool = True  # of its own
    spread: float = 0.0  # by which the gap between two logits varies from call to call

    @property
    def is_replayable(self) -> bool:
        """Whether `logits` and `gradient` are fixed programs, which a GPU can record."""
        return False

    def rounded(self) -> "Subject":
        """The same classifier, whose `logits` and `gradient` may trade precision for speed."""
        return self

    @abstractmethod
    def placed(self, x: Tensor) -> Tensor:
        """`x` on the classifier's device, in its type."""

    @abstractmethod
    def verdict(self, x: Tensor) -> Tensor:
        """The logits of the caller's own classifier, at full precision."""

    @abstractmethod
    def logits(self, x: Tensor) -> Tensor:
        """Logits that are close enough to search on."""

    @abstractmethod
    def gradient(self, x: Tensor, loss: Loss, *labels: Tensor) -> tuple[Tensor, Tensor]:
        """`logits(x)`, and for each sample a direction in which its loss rises."""


class Wrapper(Subject):
    """Another way to search the subject `inner`."""

    def __init__(self, inner: Subject) -> None:
        self.inner, self.classes, self.chunk = inner, inner.classes, inner.chunk
        self.spread = inner.spread

    def placed(self, x: Tensor) -> Tensor:
        return self.inner.placed(x)

    def verdict(self, x: Tensor) -> Tensor:
        return self.inner.verdict(x)
