"""Arrays in the layouts that people save, as checked float32 frames."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rfusat.errors import UserError
from rfusat.limits import MAX_FRAME_LENGTH, MAX_FRAMES, MAX_IMAGE_SIDE, check_limit

_IMAGE_CHANNELS = (1, 3)
_LAYOUTS = (
    "Give I/Q as complex [n, length], or as real [n, 2, length] or [n, length, 2]; "
    "and images as [n, 1 or 3, height, width]."
)


def as_array(values: Any, what: str) -> np.ndarray:
    if hasattr(values, "detach"):  # a tensor, on any device
        values = values.detach().cpu()
    try:
        return np.asarray(values)
    except (ValueError, TypeError) as error:
        raise UserError(f"{what} is not a regular array: {error}") from error


def frame_shape(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """The shape of one frame of an array, once converted. Refuses what cannot be frames."""
    sides = tuple(side for side in shape[1:] if side != 1)
    if dtype.kind not in "iufc" or not shape or 0 in shape:
        raise UserError(f"An array of {dtype}, shape {list(shape)}, holds no frames. {_LAYOUTS}")
    check_limit("The number of frames", shape[0], MAX_FRAMES)
    if dtype.kind == "c" and len(sides) == 1:
        sides = (2, *sides)
    elif dtype.kind == "c" or len(sides) < 2:
        kind = "Complex" if dtype.kind == "c" else "Real-valued"
        raise UserError(f"{kind} data of shape {list(shape)} is not I/Q frames. {_LAYOUTS}")
    if len(sides) == 2 and 2 in sides:
        if dtype.kind == "u":
            raise UserError(
                f"I/Q of type {dtype} has an unknown zero level. Subtract it and save floats."
            )
        length = sides[0] * sides[1] // 2
        check_limit("The frame length", length, MAX_FRAME_LENGTH, "Cut the frames shorter.")
        return (2, length)
    if len(sides) == 2:
        sides = (1, *sides)
    elif sides[0] not in _IMAGE_CHANNELS:
        sides = (sides[-1], *sides[:-1])
    if len(sides) != 3 or sides[0] not in _IMAGE_CHANNELS:
        raise UserError(f"Data of shape {list(shape)} is neither I/Q nor images. {_LAYOUTS}")
    check_limit("The image's side", max(sides), MAX_IMAGE_SIDE)
    return sides


def as_frames(values: Any, name_frame: Callable[[int], str] = "Frame {}".format) -> np.ndarray:
    """Contiguous float32 [n, 2, length] or [n, C, H, W]. `name_frame` names a row in errors."""
    array = as_array(values, "x")
    shape = frame_shape(array.shape, array.dtype)
    array = array.reshape(len(array), *(side for side in array.shape[1:] if side != 1))
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=1)
    elif array.ndim == len(shape) + 1 and array.shape[1:] != shape:
        array = np.moveaxis(array, -1, 1)
    with np.errstate(over="ignore", invalid="ignore"):
        frames = np.require(array.reshape(-1, *shape), np.float32, ["C", "A", "W"])
    if array.dtype == np.uint8:
        frames /= 255
    _check_values(frames, name_frame)
    return frames


def _check_values(frames: np.ndarray, name_frame: Callable[[int], str]) -> None:
    low, high = frames.min(), frames.max()  # both carry NaN along, and allocate nothing
    if not (np.isfinite(low) and np.isfinite(high)):
        bad = np.flatnonzero(~np.isfinite(frames).reshape(len(frames), -1).all(axis=1))
        raise UserError(
            f"{name_frame(int(bad[0]))} holds NaN or infinity. Remove or repair such frames."
        )
    if frames.ndim == 4 and (low < 0 or high > 1):
        raise UserError(
            f"Frames of shape {list(frames.shape[1:])} are read as images, which must be uint8 or "
            f"lie in [0, 1], but these span {low:g} to {high:g}. {_LAYOUTS}"
        )
