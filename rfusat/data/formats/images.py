"""CIFAR-10, CIFAR-100 and MNIST, in the layouts in which they are published."""

import math
import re
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rfusat.data.dataset import Dataset, Split
from rfusat.data.formats.pickles import load_pickle, unpickled_array
from rfusat.data.frames import as_frames
from rfusat.data.labels import as_text, encode_labels, per_frame
from rfusat.data.sources.archives import open_decompressed, plain_name
from rfusat.data.sources.damage import damaged, parsing, refuse_placeholder
from rfusat.data.sources.request import Request
from rfusat.data.splitting import hold_out_validation
from rfusat.errors import UserError
from rfusat.limits import MAX_UNPACKED_BYTES, check_limit

Labelled = tuple[np.ndarray, np.ndarray]  # uint8 images [n, C, H, W] and their labels

_CIFAR_SHAPE = (3, 32, 32)
_CIFAR10_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck".split()  # noqa: SIM905
_CIFAR10_FILE = re.compile(r"(data_batch_[1-5]|test_batch)(\.bin)?|batches\.meta(\.txt)?")
_CIFAR100_LAYOUTS = (("train", "test", "meta"), ("train.bin", "test.bin", "fine_label_names.txt"))
_MNIST_FILE = re.compile(r"(train|t10k)-(images|labels)[-.]idx[13][-.]ubyte")
_IDX_OF_BYTES = b"\x00\x00\x08"


def is_cifar10(path: Path) -> bool:
    return _CIFAR10_FILE.fullmatch(path.name.lower()) is not None


def is_cifar100(path: Path) -> bool:
    """Its file names are so common that one alone proves nothing."""
    return any(
        sum(other.name.lower() in layout for other in path.parent.iterdir()) > 1
        for layout in _CIFAR100_LAYOUTS
        if path.name.lower() in layout
    )


def is_mnist(path: Path) -> bool:
    return _MNIST_FILE.fullmatch(plain_name(path).lower()) is not None


def read_cifar10(files: list[Path], request: Request) -> Dataset:
    find = _finder(files, request, lambda path: path.name.lower().removesuffix(".bin"))
    count = max(1, len({p.stem.lower() for p in files if p.name.lower().startswith("data_")}))
    names = ["test_batch", *(f"data_batch_{index + 1}" for index in range(count))]
    batches = [_read_cifar_batch(find(name), "labels", label_bytes=1) for name in names]
    return _assemble(batches, _CIFAR10_CLASSES, "cifar10")


def read_cifar100(files: list[Path], request: Request) -> Dataset:
    find = _finder(files, request, lambda path: path.name.lower())
    is_binary = any(path.suffix for path in files)
    train, test, names = map(find, _CIFAR100_LAYOUTS[is_binary])
    batches = [_read_cifar_batch(path, "fine_labels", label_bytes=2) for path in (test, train)]
    with parsing(names):
        if is_binary:
            classes: Any = names.read_text(encoding="utf-8-sig").split()
        else:
            classes = unpickled_array(_read_fields(names)["fine_label_names"])
    return _assemble(batches, classes, "cifar100")


def read_mnist(files: list[Path], request: Request) -> Dataset:
    find = _finder(files, request, lambda path: plain_name(path).lower().replace(".", "-"))
    batches = []
    for part in ("t10k", "train"):
        images = _read_idx(find(f"{part}-images-idx3-ubyte"), rank=3)
        labels = find(f"{part}-labels-idx1-ubyte")
        batches.append((images[:, None], per_frame(_read_idx(labels, 1), len(images), labels.name)))
    return _assemble(batches, [str(digit) for digit in range(10)], "mnist")


def _finder(
    files: list[Path], request: Request, spelling: Callable[[Path], str]
) -> Callable[[str], Path]:
    """A look-up of files by name. The shallowest copy wins, and a plain one before a packed one."""

    def find(name: str) -> Path:
        copies = sorted((len(p.parts), p) for p in files if spelling(p) == name)
        if not copies:
            raise UserError(
                f"{request.path} is incomplete: it has no {name}. "
                "Give the whole archive, or the folder that holds all of its files."
            )
        depth, best = copies[0]
        if any(level == depth and path.parent != best.parent for level, path in copies):
            raise UserError(f"{request.path} holds more than one {name}. Give one set's folder.")
        refuse_placeholder(best)
        return best

    return find


def _read_fields(path: Path) -> dict[str, Any]:
    fields = load_pickle(path).items()
    return {as_text(key): value for key, value in fields if isinstance(key, str | bytes)}


def _read_cifar_batch(path: Path, label_field: str, label_bytes: int) -> Labelled:
    with parsing(path):
        if path.suffix:
            size, record = path.stat().st_size, label_bytes + math.prod(_CIFAR_SHAPE)
            check_limit(f"The size of {path.name}", size, MAX_UNPACKED_BYTES // 4)
            if size % record:
                raise damaged(path, "it ends in the middle of an image")
            records = np.fromfile(path, np.uint8).reshape(-1, record)
            pixels, labels = records[:, label_bytes:], records[:, label_bytes - 1]
        else:
            fields = _read_fields(path)
            pixels, labels = unpickled_array(fields["data"]), unpickled_array(fields[label_field])
        if pixels.dtype != np.uint8:
            raise damaged(path, "its pixels are not bytes")
        images = pixels.reshape(len(pixels), *_CIFAR_SHAPE)
        return images, per_frame(labels, len(images), f"{label_field} in {path.name}")


def _read_idx(path: Path, rank: int) -> np.ndarray:
    with parsing(path), open_decompressed(path) as file:
        if file.read(4) != _IDX_OF_BYTES + bytes([rank]):
            raise damaged(path, "it does not start as an idx file does")
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        size = math.prod(shape)
        check_limit(f"The size that {path.name} declares", size, MAX_UNPACKED_BYTES // 4)
        content = file.read(size + 1)  # one more, to reach the checksum of a packed file
        if len(content) != size:
            raise damaged(path, "it is not as long as its header says")
        return np.frombuffer(content, np.uint8).reshape(shape)


def _assemble(batches: list[Labelled], classes: Sequence[str], source: str) -> Dataset:
    """The first batch is the test set, and the rest the training set."""
    x = torch.from_numpy(as_frames(np.concatenate([images for images, _ in batches])))
    y, names = encode_labels(np.concatenate([labels for _, labels in batches]), classes, len(x))
    homes = hold_out_validation(x, y, test_count=len(batches[0][0]))
    return Dataset.from_assignment(Split(x, torch.from_numpy(y)), homes, names, source=source)
