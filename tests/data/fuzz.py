"""Damaged files must give a dataset or a UserError.

The long run, under a memory cap: python -m tests.data.fuzz 3000 [FORMAT...]
"""

import faulthandler
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from rfusat import UserError, load_dataset
from tests.data.writers import every_format, save

MEMORY_CAP = 2 << 30
SECONDS_PER_LOAD = 60


def damage(content, seed):
    chance = random.Random(seed)
    if seed % 4 == 0:
        return content[: chance.randrange(len(content))]
    changed = bytearray(content)
    # Half of the changes aim at the start, where the headers are.
    reach = len(changed) if seed % 2 else min(len(changed), chance.choice([64, 512, 4096]))
    for _ in range(chance.choice([1, 1, 2, 8])):
        changed[chance.randrange(reach)] = chance.choice([0, 0xFF, *chance.randbytes(4)])
    return bytes(changed)


def outcome(files, seed, folder):
    victim = random.Random(-seed).choice(sorted(files))
    path = save(folder, files | {victim: damage(files[victim], seed)})
    try:
        dataset = load_dataset(path)
    except UserError:
        return "refused"
    whole = dataset.split("all")
    assert whole.x.isfinite().all() and 0 <= whole.y.min() <= whole.y.max() < len(dataset.classes)
    return "loaded"


def main(count, *chosen):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    faulthandler.enable()
    for name, files in every_format().items():
        if chosen and name not in chosen:
            continue
        outcomes, slowest = Counter(), 0
        with tempfile.TemporaryDirectory() as folder:
            os.environ["RFUSAT_CACHE"] = f"{folder}/cache"
            for seed in range(int(count)):
                faulthandler.dump_traceback_later(SECONDS_PER_LOAD, exit=True)
                start = time.perf_counter()
                outcomes[outcome(files, seed, Path(folder, "set"))] += 1
                slowest = max(slowest, time.perf_counter() - start)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{name}: {dict(outcomes)}, slowest {slowest:.2f} s, peak {peak} MiB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
