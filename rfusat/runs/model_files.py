"""Models in other tools' files, as modules."""

import io
import json
import os
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rfusat.compute.chunks import padded
from rfusat.errors import UserError
from rfusat.models.outputs import named_outputs

_BOUNDED_BATCH = 32
_ONNX_TYPES = {"float": torch.float32, "float16": torch.float16, "double": torch.float64}


class FileModel(nn.Module):
    """`inner`, given only the input that its file declares. A free size is None."""

    def __init__(
        self,
        inner: nn.Module,
        shape: Sequence[Any] | None = None,
        dtype: torch.dtype | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        sizes = [size if isinstance(size, int) and size > 0 else None for size in shape or [None]]
        self.inner, self.dtype, self.metadata = inner, dtype, metadata or {}
        self.batch, self.shape = sizes[0], sizes[1:]

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        if self.dtype:
            self._check(x, self.dtype)
            x = x.to(self.dtype)
        if not (batch := self.batch):
            return named_outputs(self.inner(x))
        parts = [named_outputs(self.inner(padded(chunk, batch))) for chunk in x.split(batch)]
        return {
            name: torch.cat([part[name].reshape(batch, -1) for part in parts])[: len(x)]
            for name, first in parts[0].items()
            if batch == 1 or batch in first.shape[:2]
        }

    def _check(self, x: Tensor, dtype: torch.dtype) -> None:
        fits = x.ndim == len(self.shape) + 1 and x.is_complex() == dtype.is_complex
        if not fits or any(
            s not in (None, n) for s, n in zip(self.shape, x.shape[1:], strict=True)
        ):
            sizes = ", ".join(str(size or "any") for size in self.shape)
            raise ValueError(f"its file declares input of shape [n, {sizes}].")


class _OnnxSession(nn.Module):
    def __init__(self, session: Any) -> None:
        super().__init__()
        self.session, self.input = session, session.get_inputs()[0].name
        self.names = [each.name for each in session.get_outputs() if each.type.startswith("tensor")]

    def __deepcopy__(self, memo: dict[int, Any]) -> "_OnnxSession":
        return self  # a session cannot be copied, and never changes

    def forward(self, x: Tensor) -> dict[str, Any]:
        found = self.session.run(self.names, {self.input: x.detach().cpu().contiguous().numpy()})
        return dict(zip(self.names, found, strict=True))


class _KerasCall(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Any:
        with import_module("keras").device(str(x.device)):  # or Keras picks one of its own
            return self.model(x, training=False)


def _extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(f"This model needs {error.name}: pip install 'rfusat[{extra}]'") from None


def _only(inputs: Sequence[Any]) -> Any:
    if len(inputs) != 1:
        raise UserError(
            f"The model has {len(inputs)} inputs. Save it with one, the frames, and compute any "
            "others from them inside it."
        )
    return inputs[0]


def _onnx(content: bytes) -> FileModel:
    runtime = _extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # errors arrive as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch works between
    session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
    declared, metadata = _only(session.get_inputs()), {}
    if not (dtype := _ONNX_TYPES.get(declared.type.removeprefix("tensor(").removesuffix(")"))):
        raise UserError(f"The model takes a {declared.type}. Export it with floating-point input.")
    stored = session.get_modelmeta().custom_metadata_map
    for key in stored if "rfusat_version" in stored else ():
        with suppress(ValueError):  # another tool may have added keys
            metadata[key] = json.loads(stored[key])
    return FileModel(_OnnxSession(session), declared.shape, dtype, metadata)


def _torchscript(content: bytes) -> FileModel:
    return FileModel(torch.jit.load(io.BytesIO(content), map_location="cpu"))


def _exported(content: bytes) -> FileModel:
    program = torch.export.load(io.BytesIO(content))
    name = _only(program.graph_signature.user_inputs)
    example = next(node.meta["val"] for node in program.graph.nodes if node.name == name)
    batch, module = example.shape[0], program.module()
    if not isinstance(batch, int):
        limit = getattr(program.range_constraints.get(batch.node.expr), "upper", None)
        batch = min(int(limit), _BOUNDED_BATCH) if limit and limit < 2**31 else None
    for refusing in "train", "eval":  # the modes were fixed at export, so a change does no harm
        vars(module).pop(refusing, None)
    return FileModel(module, [batch, *example.shape[1:]], example.dtype)


def _keras(content: bytes) -> FileModel:
    os.environ["KERAS_BACKEND"] = "torch"  # which counts only on the first import
    keras = _extra("keras", "keras")
    if not keras.__version__.startswith("3.") or keras.backend.backend() != "torch":
        raise UserError(
            "This model needs Keras 3 on its torch back end. Install 'rfusat[keras]', and set "
            "KERAS_BACKEND=torch before Keras is imported."
        )
    with tempfile.TemporaryDirectory() as folder, keras.device("cpu"):
        path = Path(folder, "model.keras" if content.startswith(b"PK") else "model.h5")
        path.write_bytes(content)
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    if not (inputs := getattr(model, "inputs", None)):
        return FileModel(_KerasCall(model))
    declared = _only(inputs)
    return FileModel(_KerasCall(model), declared.shape, getattr(torch, declared.dtype))


@dataclass(frozen=True)
class Format:
    title: str
    file: str  # its name in a run
    read: Callable[[bytes], FileModel]
    risk: str | None  # what opening such a file can do

    def open(self, content: bytes, path: Path) -> FileModel:
        try:
            with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
                return self.read(content)
        except UserError:
            raise
        except Exception as error:  # each library raises its own types
            raise unreadable(path, self.title, error) from error


_KERAS_RISK = "can name Python objects to call, and Keras's safe mode has had holes"
FORMATS = {
    "onnx": Format("ONNX", "model.onnx", _onnx, None),
    "torch.export": Format("torch.export", "model.pt2", _exported, "can run any Python code"),
    "torchscript": Format("TorchScript", "model.pt", _torchscript, "can read and write files"),
    "keras": Format("Keras", "model.keras", _keras, _KERAS_RISK),
    "keras-h5": Format("Keras", "model.h5", _keras, _KERAS_RISK),
}


def unreadable(path: Path, title: str, error: Exception) -> UserError:
    cause = " ".join(str(error).split())[:400]
    return UserError(
        f"{path} cannot be read as {title}: {cause} If it is whole, save it again with standard "
        "layers only, or import a package.module:factory that builds it."
    )


def read_model_file(path: Path) -> tuple[str, bytes]:
    """The file's format, and all of the model in one piece."""
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        onnx = _extra("onnx", "onnx")
        try:
            return "onnx", onnx.load(path, "protobuf").SerializeToString()  # with external data
        except Exception as error:
            raise unreadable(path, "ONNX, with any .data file beside it", error) from error
    by_suffix = {".pt2": "torch.export", ".keras": "keras", ".h5": "keras-h5", ".hdf5": "keras-h5"}
    if suffix in by_suffix:
        return by_suffix[suffix], path.read_bytes()
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            return "torchscript", path.read_bytes()
    raise UserError(
        f"{path} is not a whole model: ONNX (.onnx), torch.export (.pt2), TorchScript or Keras "
        "(.keras, .h5). If it holds weights, name the code too: "
        "rfusat import package.module:factory --weights FILE."
    )
