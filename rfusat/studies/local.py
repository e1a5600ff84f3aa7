"""Jobs side by side on this machine, each in its own process, so that a crash ends only one."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import asdict
from tempfile import TemporaryFile

import torch

from rfusat.studies.job import Job

Outcomes = Generator[tuple[Job, str | None], None, None]
"""Each job as it ends, with the reason if it failed. Closing this stops those that remain."""

_POLL_SECONDS = 0.1


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them to a worker."""
    count, listed = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else list(map(str, range(count)))


def threads_each(workers: int) -> int:
    return max(1, torch.get_num_threads() // workers)


def run_locally(jobs: Sequence[Job], workers: int, gpus: Sequence[str]) -> Outcomes:
    """The workers share the cores evenly, and take the `gpus` in turn."""
    waiting, running = deque(jobs), dict[int, _Worker]()
    try:
        while waiting or running:
            for slot in range(workers):
                if slot not in running and waiting:
                    limits = {"OMP_NUM_THREADS": str(threads_each(workers))}
                    if gpus:
                        limits["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
                    running[slot] = _Worker(waiting.popleft(), limits)
            time.sleep(_POLL_SECONDS)
            for slot in [slot for slot, own in running.items() if own.process.poll() is not None]:
                ended = running.pop(slot)
                yield ended.job, ended.finish()
    finally:
        for worker in running.values():
            worker.process.kill()
            worker.finish()


class _Worker:
    def __init__(self, job: Job, limits: dict[str, str]) -> None:
        self.job, self.output = job, TemporaryFile()  # noqa: SIM115 (closed by `finish`)
        # The worker finds modules, users' models among them, just where this process does.
        paths = {"PYTHONPATH": os.pathsep.join(path or os.curdir for path in sys.path)}
        with TemporaryFile("w+") as request:
            json.dump(asdict(job), request)
            request.seek(0)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", Job.__module__],
                stdin=request,
                stdout=subprocess.DEVNULL,
                stderr=self.output,
                env=os.environ | limits | paths,
            )

    def finish(self) -> str | None:
        status = self.process.wait()
        with self.output:
            self.output.seek(0)
            lines = self.output.read().decode(errors="replace").strip().splitlines()
        if status < 0:
            return f"Its process was ended by a signal: {signal.strsignal(-status)}."
        if status == 0 and self.job.is_finished:
            return None
        return lines[-1] if lines else f"Its process ended early, with status {status}."
