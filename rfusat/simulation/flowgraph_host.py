"""Runs one compiled flowgraph again and again, in GNU Radio's own interpreter.

That interpreter has its own NumPy and no rfusat, so this script imports neither. It takes the
compiled program, a time limit and a word to say when a run is done. Each line of standard input
is one run's parameters as JSON.
"""

import importlib.util
import inspect
import json
import resource
import signal
import sys
from pathlib import Path

MAX_OUTPUT_BYTES = 1 << 28  # a flowgraph that never stops writing must not fill the disk


def serve(program: Path, timeout: float, done: str) -> None:
    sys.argv = [str(program)]  # the program parses its own arguments
    sys.path[0] = str(program.parent)  # where grcc puts embedded Python blocks
    hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    if hard == resource.RLIM_INFINITY or hard > MAX_OUTPUT_BYTES:
        resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_OUTPUT_BYTES, hard))

    # The alarm ends this process even if a block holds the interpreter or rfusat has been killed.
    signal.setitimer(signal.ITIMER_REAL, timeout)
    spec = importlib.util.spec_from_file_location("flowgraph", program)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, "main"):
        sys.exit("It is a hierarchical block. Set Generate Options to No GUI.")
    top_block = inspect.signature(module.main).parameters["top_block_cls"].default
    declared = inspect.signature(top_block).parameters

    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_REAL, timeout)
        values = {key: value for key, value in json.loads(line).items() if key in declared}
        module.main(lambda values=values, **defaults: top_block(**{**defaults, **values}))
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(f"\n{done}", flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3])
