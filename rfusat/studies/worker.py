"""The program that does a study's jobs, which `local.py` starts with the most to do at a time.

Each line of standard input is a job, or null when no more will come. Each line of standard output
is a job's folder, with the reason if it failed. All are JSON.
"""

import gc
import json
import os
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import IO

import torch

from rfusat.studies.job import Job
from rfusat.studies.turns import TurnTaker

Report = Callable[[Job, str | None], None]
_FULL = 0.4  # of a GPU's memory. One more run as large as all the others together still fits


def share(inbox: SimpleQueue[Job | None], report: Report) -> None:
    """Do the jobs in turns, round robin, until `inbox` has given None and all have ended."""

    def do(job: Job, pause: Callable[[], None]) -> None:
        report(job, job(pause))

    running: deque[TurnTaker] = deque()
    more, full = True, False
    while more or running:
        if more and (not running or not (full or inbox.empty())):
            if (job := inbox.get()) is None:
                more = False
                continue
            # Its first turn lasts until its first step is done, which shows the memory it takes.
            if (newcomer := TurnTaker(partial(do, job))).take_turn():
                running.append(newcomer)
            full = _is_full()
        elif running[0].take_turn():
            running.rotate(-1)
        else:
            running.popleft()
            full = _is_full()


def _is_full() -> bool:
    if not torch.cuda.is_available():
        return False
    gc.collect()  # what finished runs still hold
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return total - free > _FULL * total


def _listen(lines: IO[str], inbox: SimpleQueue[Job | None]) -> None:
    for fields in map(json.loads, lines):
        inbox.put(fields and Job(**fields))
    os._exit(1)  # the pipe closes when the study ends, however that happens


def _take_over(descriptor: int, mode: str) -> IO[str]:
    """A standard stream for our use alone, since a user's model may print or read."""
    own = os.fdopen(os.dup(descriptor), mode, buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    return own


def main(at_once: int) -> None:
    inbox: SimpleQueue[Job | None] = SimpleQueue()
    Thread(target=_listen, args=(_take_over(0, "r"), inbox), daemon=True).start()
    outcomes = _take_over(1, "w")

    def report(job: Job, reason: str | None) -> None:
        outcomes.write(json.dumps([job.folder, reason]) + "\n")

    if at_once > 1:
        share(inbox, report)
    elif job := inbox.get():
        report(job, job())


if __name__ == "__main__":
    main(int(sys.argv[1]))
