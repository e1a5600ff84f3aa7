"""Tasks that share one process, and one GPU, by taking turns.

Training uses state that belongs to the whole process: default generators, precision flags, graph
capture, Matplotlib. So only one task runs at a time, and it says when it can be paused. The work
that it has queued on its own CUDA stream goes on meanwhile, which is what fills the card.
"""

from collections.abc import Callable
from contextlib import nullcontext
from queue import SimpleQueue
from threading import Thread

import torch

Task = Callable[[Callable[[], None]], object]
"""Called with a function that ends its turn, and returns when its next begins."""


class TurnTaker:
    """A task in a thread of its own, which runs only during `take_turn`."""

    def __init__(self, task: Task) -> None:
        self._begins: SimpleQueue[None] = SimpleQueue()
        self._goes_on: SimpleQueue[bool] = SimpleQueue()
        self._cpu_state = torch.get_rng_state()
        self._stream = self._cuda_state = None
        if torch.cuda.is_available():
            self._stream = torch.cuda.Stream()
            # A graph holds on to the state object that it was recorded with, so a copy of the
            # state's values would not keep two tasks apart.
            self._cuda_state = _cuda_generator().clone_state()
        Thread(target=self._run, args=(task,), daemon=True).start()

    def take_turn(self) -> bool:
        """Run the task, with its own default generators, until it pauses. False if it ended."""
        torch.set_rng_state(self._cpu_state)
        if self._cuda_state is not None:
            _cuda_generator().graphsafe_set_state(self._cuda_state)
        self._begins.put(None)
        goes_on = self._goes_on.get()
        self._cpu_state = torch.get_rng_state()
        return goes_on

    def _run(self, task: Task) -> None:
        self._begins.get()
        try:
            with nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
                task(self._pause)
        finally:
            self._goes_on.put(False)

    def _pause(self) -> None:
        self._goes_on.put(True)
        self._begins.get()


def _cuda_generator() -> torch.Generator:
    device = torch.cuda.current_device()  # this starts CUDA, which makes the generators
    return torch.cuda.default_generators[device]
