"""Jobs side by side on this machine: a process for each on CPUs, and one for each GPU."""

import json
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from queue import SimpleQueue
from tempfile import TemporaryFile
from threading import Thread

import torch

from rfusat.studies.job import Job

Outcomes = Generator[tuple[Job, str | None], None, None]
"""Each job as it ends, with the reason if it failed. Closing this stops those that remain."""

RUNS_PER_GPU = 8
_Place = tuple[str | None, int]  # a worker's GPU, and how many jobs it takes at a time


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them to a worker."""
    count, listed = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else list(map(str, range(count)))


def threads_each(processes: int) -> int:
    return max(1, torch.get_num_threads() // processes)


def run_locally(jobs: Sequence[Job], workers: int, gpus: Sequence[str]) -> Outcomes:
    """`workers` jobs at a time, spread evenly over the `gpus` or else over the cores."""
    if workers <= len(gpus) or not gpus:
        yield from _run(jobs, [(gpu, 1) for gpu in gpus[:workers]] or [(None, 1)] * workers)
        return
    # A job may fail for another's fault: a crash, a CUDA error, or memory that it took.
    suspects = []
    shares = [(gpu, len(range(first, workers, len(gpus)))) for first, gpu in enumerate(gpus)]
    with closing(_run(jobs, shares)) as outcomes:
        for job, reason in outcomes:
            if reason:
                suspects.append(job)
            else:
                yield job, None
    yield from run_locally(suspects, len(gpus), gpus)


def _run(jobs: Sequence[Job], places: Sequence[_Place]) -> Outcomes:
    waiting, workers = deque(jobs), dict[int, _Worker]()
    said: SimpleQueue[tuple[int, str | None]] = SimpleQueue()
    try:
        while waiting or workers:
            for slot, (gpu, at_once) in enumerate(places):
                if waiting and slot not in workers:
                    workers[slot] = _Worker(gpu, at_once, threads_each(len(places)))
                    Thread(target=workers[slot].relay, args=(slot, said), daemon=True).start()
                if slot in workers:
                    workers[slot].take_from(waiting)
            slot, line = said.get()
            if line is None:
                ended = workers.pop(slot)
                reason = ended.finish()
                yield from ((job, reason) for job in ended.jobs.values())
            else:
                yield workers[slot].outcome(line)
    finally:
        for worker in workers.values():
            worker.process.kill()
            worker.finish()


class _Worker:
    """A process of `worker.py`, and the jobs that it has in hand."""

    def __init__(self, gpu: str | None, at_once: int, threads: int) -> None:
        self.jobs: dict[str, Job] = {}
        self._at_once, self._takes_more = at_once, True
        self._errors = TemporaryFile()  # noqa: SIM115 (closed by `finish`)
        # The worker finds modules, users' models among them, just where this process does.
        paths = os.pathsep.join(path or os.curdir for path in sys.path)
        limits = {"OMP_NUM_THREADS": str(threads)} | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rfusat.studies.worker", str(at_once)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | limits | {"PYTHONPATH": paths},
        )

    def take_from(self, waiting: deque[Job]) -> None:
        while waiting and self._takes_more and len(self.jobs) < self._at_once:
            job = waiting.popleft()
            self.jobs[job.folder] = job
            self._send(asdict(job))
        if not waiting or self._at_once == 1:
            self._retire()

    def relay(self, slot: int, said: SimpleQueue[tuple[int, str | None]]) -> None:
        """Pass on each line that the process writes, and None when it ends."""
        assert self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                # Anything else was printed by a library as the worker started.
                if line.startswith(b'["'):
                    said.put((slot, line.decode()))
        said.put((slot, None))

    def outcome(self, line: str) -> tuple[Job, str | None]:
        folder, reason = json.loads(line)
        if reason:
            self._retire()  # a CUDA error spoils the process for every later job
        return self.jobs.pop(folder), reason

    def finish(self) -> str:
        """Wait for the process to end. Returns the reason for any jobs that are left."""
        status = self.process.wait()
        assert self.process.stdin is not None
        with suppress(OSError):
            self.process.stdin.close()
        with self._errors as errors:
            errors.seek(0)
            lines = errors.read().decode(errors="replace").strip().splitlines()
        if status < 0:
            return f"Its process was ended by a signal: {signal.strsignal(-status)}."
        return lines[-1] if lines else f"Its process ended early, with status {status}."

    def _retire(self) -> None:
        if self._takes_more:
            self._takes_more = False
            self._send(None)

    def _send(self, message: object) -> None:
        assert self.process.stdin is not None
        with suppress(OSError):  # the process has died, which `relay` reports
            self.process.stdin.write(f"{json.dumps(message)}\n".encode())
            self.process.stdin.flush()
