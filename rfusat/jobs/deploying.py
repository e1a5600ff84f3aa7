"""Take a trained model out of rfusat, or run it over a recording."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from rfusat import __version__
from rfusat.data.formats.recordings import DATA, META, Recording, open_recording
from rfusat.errors import UserError
from rfusat.files import write_file
from rfusat.progress import Progress, silent
from rfusat.receiver.annotations import annotated_metadata
from rfusat.receiver.predictor import TorchModel
from rfusat.receiver.presence import DC_SPIKE, SQUELCH
from rfusat.receiver.segments import SMOOTHING, Segment
from rfusat.receiver.stream import Labeller
from rfusat.receiver.tuning import Expectation, plan_tuning
from rfusat.reports.gallery import check_format
from rfusat.reports.spectrogram import draw_spectrogram
from rfusat.runs.card import Card
from rfusat.runs.folder import Run, load_model
from rfusat.settings import Settings, setting

ONNX_FILE, FLOWGRAPH_FILE = "model.onnx", "classify.grc"
_READ_SAMPLES = 1 << 17
_GAIN_MATTERS = "This model is sensitive to gain. Assumed the scale of its training data."
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Reception(Settings):
    """Where the signal is in a recording, and how it is told from noise."""

    sample_rate: float | None = setting(
        None, "Samples per second.  [default: the recording's own]", low=1e-6
    )
    symbol_rate: float | None = setting(
        None, "Symbols per second: resample to the model's samples per symbol.", low=1e-6
    )
    frequency_offset: float = setting(0.0, "Hz from the recording's centre to the signal's.")
    squelch: float = setting(
        SQUELCH, "dB by which a signal's spectrum stands above its floor.", low=0, high=200
    )
    dc_spike: float = setting(
        DC_SPIKE, "dB over the noise up to which DC is not a carrier.", low=-200, high=200
    )
    smoothing: float = setting(
        SMOOTHING, "Evidence needed to change label, in windows; 0 for none.", low=0, high=16
    )


@dataclass(frozen=True)
class Exported:
    onnx: Path
    flowgraph: Path | None  # None unless the model takes I/Q frames
    error: float  # the largest difference from the model's logits, as a fraction of their size


@dataclass(frozen=True)
class Classification:
    recording: str
    samples: int
    sample_rate: float | None
    window: int  # the resolution of the segments' ends, in samples
    assumptions: list[str]
    segments: list[Segment]  # in order, and covering every sample

    def to_mapping(self) -> dict[str, Any]:
        return {**vars(self), "segments": [segment.to_mapping() for segment in self.segments]}


def export(
    run: PathLike, out: PathLike, *, model: str | nn.Module | None = None, overwrite: bool = False
) -> Exported:
    """Write model.onnx into the folder `out`, and classify.grc for a model of I/Q frames.

    A run made with your own model needs `model`, as `load_model` does.
    """
    try:
        import onnxruntime  # noqa: F401

        from rfusat.receiver.flowgraph import flowgraph_text
        from rfusat.receiver.onnx_file import to_onnx
    except ImportError as error:
        raise UserError(f"Export needs {error.name}: pip install 'rfusat[onnx]'") from None
    card = Run(run).card
    if card.imported in ("onnx", "torchscript"):
        raise UserError(
            f"{Run(run).path} was imported from {card.origin}, and PyTorch cannot export a file of "
            "that kind. Deploy the file itself, or import the model as .pt2 or from its factory."
        )
    onnx = Path(out, ONNX_FILE)
    flowgraph = Path(out, FLOWGRAPH_FILE) if _takes_iq(card) else None
    _check_destinations([onnx, flowgraph], overwrite)
    metadata = {"classes": card.classes, "shape": card.shape, "rfusat_version": __version__}
    if flowgraph:
        metadata |= _expectation(card)._asdict()
    content, difference = to_onnx(load_model(run, model).float(), card.shape, metadata)
    write_file(onnx, content)
    if flowgraph:
        write_file(flowgraph, flowgraph_text())
    return Exported(onnx, flowgraph, difference)


def classify(
    run: PathLike,
    recording: PathLike,
    *,
    model: str | nn.Module | None = None,
    annotations: PathLike | None = None,
    plot: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **settings: Any,
) -> Classification:
    """Label a SigMF or raw complex64 recording. `settings` are the fields of `Reception`.

    `annotations` names a .sigmf-meta file to write, and `plot` a picture.
    """
    reception, card = Reception.from_mapping(settings), Run(run).card
    if not _takes_iq(card):
        raise UserError(
            f"{Run(run).path} takes input of shape {list(card.shape)}, not I/Q frames. "
            "Give a run that was trained on signals."
        )
    source = open_recording(Path(recording))
    notes, picture = (None if path is None else Path(path) for path in (annotations, plot))
    _check_outputs(Path(recording), notes, picture, overwrite)
    expectation, rate = _expectation(card), reception.sample_rate or source.sample_rate
    tuning = plan_tuning(expectation, rate, reception.symbol_rate, reception.frequency_offset)

    predict = TorchModel(load_model(run, model), expectation.frame_length)
    assumptions = [*tuning.assumptions, *([] if predict.ignores_gain() else [_GAIN_MATTERS])]
    thresholds = reception.squelch, reception.dc_spike, reception.smoothing
    labeller = Labeller(predict, expectation, tuning, *thresholds)
    segments = _label(source, labeller, progress)
    if notes:
        write_file(notes, annotated_metadata(source, segments, rate, tuning))
    if picture:
        signals = [segment for segment in segments if segment.signal]
        draw_spectrogram(source, signals, rate, picture, " ".join(assumptions))
    return Classification(source.name, len(source), rate, labeller.window, assumptions, segments)


def _label(recording: Recording, labeller: Labeller, progress: Progress) -> list[Segment]:
    segments, total = [], len(recording)
    for start in range(0, total, _READ_SAMPLES):
        segments += labeller.push(recording.read(start, _READ_SAMPLES))
        progress("Classifying", min(start + _READ_SAMPLES, total), total)
    return segments + labeller.finish()


def _takes_iq(card: Card) -> bool:
    return len(card.shape) == 2 and card.shape[0] == 2


def _expectation(card: Card) -> Expectation:
    rates = card.sample_rate, card.samples_per_symbol
    return Expectation(list(card.classes), card.shape[1], card.source, *rates)


def _check_outputs(
    recording: Path, notes: Path | None, picture: Path | None, overwrite: bool
) -> None:
    if notes and notes.suffix != META:
        raise UserError(f"Annotations go to a file that ends in {META}, not to {notes.name}.")
    if picture:
        check_format(picture)
    given = recording.expanduser()
    own = [given, Path(f"{given}{META}")]
    if given.suffix.lower() == DATA:
        own.append(given.with_suffix(META))
    for path in notes, picture:
        if path and path.exists() and any(file.exists() and file.samefile(path) for file in own):
            raise UserError(
                f"{path} is part of the recording, which is never changed. Name a new file."
            )
    _check_destinations([notes, picture], overwrite)


def _check_destinations(paths: Iterable[Path | None], overwrite: bool) -> None:
    for path in filter(None, paths):
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir():
            raise UserError(f"{folder} is a file, so {path} cannot be written. Name a folder.")
        if path.is_dir():
            raise UserError(f"{path} is a folder. Name a file.")
        if path.exists() and not overwrite:
            raise UserError(f"{path} exists. Name another place, or give --overwrite.")
