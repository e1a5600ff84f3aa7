"""Two gloo ranks on loopback. Run as a script, this file is one of them."""

import os
import subprocess
import sys

import pytest
import torch

import rfusat
from rfusat.runs.folder import Run

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.mark.own_process
def test_two_ranks_end_with_equal_weights_and_one_run(tones_file, tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    command = [*TORCHRUN, *LOOPBACK, __file__, tones_file]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=200)
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    assert all(torch.equal(first[name], second[name]) for name in first)
    (run,) = map(Run, (tmp_path / "runs").iterdir())
    test, model = rfusat.load_dataset(tones_file).test, rfusat.load_model(run)
    alone = rfusat.evaluate(model, test.x, test.y, snr=test.snr, method="fgsm", precision="float32")
    assert (run.results["frames"], run.results["by_snr"]) == (len(test), alone.by_snr)
    assert alone.natural > 0.5


if __name__ == "__main__":
    from rfusat.cli.main import main
    from rfusat.training.loop import Trainer

    def saving(trainer, *arguments, train_epoch=Trainer.train_epoch):
        loss = train_epoch(trainer, *arguments)
        torch.save(trainer.state(), f"rank{trainer.ranks.rank}.pt")
        return loss

    Trainer.train_epoch = saving
    # GradAlign with AWP makes five forward passes in a step.
    flags = "--method gradalign --awp 0.01 --epochs 3 --batch-size 30 --attack fgsm --device cpu"
    main(["train", "--dataset", sys.argv[1], "--precision", "float32", *flags.split()])
