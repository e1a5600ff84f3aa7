"""Writes format-1.tar.xz. Run it in an empty folder, with release 203add9 on PYTHONPATH."""

import json
import tarfile
from contextlib import suppress
from pathlib import Path

import rfusat


def stop_after_two(stage, done, total):
    if stage.startswith("Epoch 2"):
        raise KeyboardInterrupt


counts = {"train_frames": 40, "validation_frames": 10, "test_frames": 20, "frame_length": 32}
classes = ["BPSK", "CPFSK", "AM-DSB"]
rfusat.simulate("datasets/msr", backend="numpy", classes=classes, snrs=[0, 10], **counts)
settings = {"epochs": 3, "batch_size": 16, "precision": "float32", "learning_rate": 0.02}
run = rfusat.train("msr", out="finished", **settings)
rfusat.evaluate_run(run, attack="pgd", psr=-10, precision="float32")
with suppress(KeyboardInterrupt):
    rfusat.train("msr", out="unfinished", progress=stop_after_two, **settings)
rfusat.evaluate_run("unfinished", attack="fgsm")
logits = rfusat.load_model(run)(rfusat.load_dataset("msr").test.x[::10])
Path("logits.json").write_text(json.dumps(logits.tolist()))
for path in Path().glob("*/config.toml"):
    path.write_text(path.read_text().replace(str(Path.cwd()), "/elsewhere"))
for path in [*Path().rglob("*.png"), *Path().rglob("*.html")]:  # large, and drawn again on use
    path.unlink()
with tarfile.open("format-1.tar.xz", "w:xz") as archive:
    for name in "datasets", "finished", "unfinished", "logits.json":
        archive.add(name)
