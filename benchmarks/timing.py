"""Clocks, tables, and a trainer to time."""

import statistics
import time

import torch
from torch.nn import functional

from rfusat.defenses.objective import Defense, Objective
from rfusat.subjects.network import probe
from rfusat.training.loop import Trainer


def trainer_of(model, x, plan, threat, augment=None, precision="auto", **defense):
    network = probe(model, x).rounded() if precision == "auto" else probe(model, x)
    return Trainer(Objective(network, Defense(**defense), threat), plan, len(x), augment)


def timed(job):
    """The seconds that `job` takes, and what it returns."""
    started = time.perf_counter()
    result = job()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def alternating(jobs, repeats):
    """Each job's median seconds and last result. The jobs take turns, so drift hits all alike."""
    rounds = [{name: timed(job) for name, job in jobs.items()} for _ in range(repeats)]
    return {
        name: (statistics.median(r[name][0] for r in rounds), rounds[-1][name][1]) for name in jobs
    }


def fastest(job, choices):
    """The choice with which `job` is fastest, once warm."""
    job(choices[0])
    return min(choices, key=lambda choice: timed(lambda: job(choice))[0])


def product_rate(dtype, device):
    """FLOP/s of a large matrix product: the better of the BLAS and the convolution library."""
    size = 8192 if device.type == "cuda" else 2048
    a = torch.randn(size, size, device=device).to(dtype)
    pixels, kernel = a.view(size // 64, 8, 8, size).movedim(3, 1), a[:, :, None, None]
    jobs = [lambda: a @ a, lambda: functional.conv2d(pixels, kernel)]
    return 2 * size**3 / min(timed(job)[0] for job in jobs * 5)


def print_table(headings, rows):
    """Markdown, a row as soon as it is measured."""
    print("| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
