"""The samples that `--calibrate` names: photographs or NumPy files, in a folder or alone."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from relay_frontend.cli.files import tensor_files
from relay_frontend.cli.files.photographs import Photograph
from relay_frontend.cli.terminal import show_progress
from relay_frontend.runtime.detection_outputs import detection_outputs
from relay_frontend.runtime.signature import Signature, TensorInfo
from relay_frontend.vision.preprocessing import Preprocessing

Sample = tuple[str, Sequence[np.ndarray]]  # where it is from, and an array for each input

_BATCH_RANK = 4  # of images


def files_in(path: Path) -> list[Path]:
    """A folder's subfolders count, since a data set often has one for each class."""
    if not path.is_dir():
        path.stat()  # raises if there is no such file
        return [path]
    readable = {end for end, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    files = sorted(
        file
        for file in path.rglob("*")
        if file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and (file.suffix.lower() in readable or not tensor_files.is_photograph(file))
    )
    if not files:
        raise ValueError(f"{path} holds no photographs, .npy or .npz files to calibrate on")
    return files


def samples_in(
    files: Sequence[Path],
    signature: Signature,
    preprocessing: Preprocessing | None,
    frames: str | None = None,
) -> Iterator[Sample]:
    photographs = list(filter(tensor_files.is_photograph, files))
    for file in itertools.filterfalse(tensor_files.is_photograph, files):
        tensor_files.check_count(file, signature.inputs)
        arrays = tensor_files.read_inputs(file, signature.inputs)
        for number, sample in enumerate(_split(arrays, signature)):
            yield f"{file}, sample {number}", sample
    if frames:
        for done, file in enumerate(photographs, 1):
            show_progress("reading photographs", done, len(photographs))
            frame = Photograph.read(file, signature.inputs[0], None, False, frames).pixels
            yield str(file), [frame]
    elif photographs:
        yield from _photographed(photographs, signature, preprocessing)


def _split(arrays: Sequence[np.ndarray], signature: Signature) -> Iterator[Sequence[np.ndarray]]:
    """Samples lie along an extra first axis, or along a batch's."""
    inputs = signature.inputs
    more_axes = {array.ndim - len(info.shape) for array, info in zip(arrays, inputs)}
    (length, *others) = {len(array) if array.ndim else None for array in arrays}
    (batch, *other_batches) = {_batch_of(info, signature) for info in inputs}
    if length is not None and not others and more_axes == {1}:
        yield from ([array[place, ...] for array in arrays] for place in range(length))
    elif length and batch and length > batch and not (others or other_batches or any(more_axes)):
        for start in range(0, length - batch + 1, batch):
            yield [array[start : start + batch] for array in arrays]
    else:
        yield arrays


def _batch_of(info: TensorInfo, signature: Signature) -> int | None:
    """None if its first size is free, and may not be a batch's."""
    first = info.shape[0] if info.shape else None
    if not isinstance(first, str):
        return first
    least, _ = signature.ranges.get(first, (1, None))
    return max(least, 1) if len(info.shape) >= _BATCH_RANK else None


def _photographed(
    files: Sequence[Path], signature: Signature, preprocessing: Preprocessing | None
) -> Iterator[Sample]:
    """The last batch is filled up with the first photographs."""
    shapes = [info.shape for info in signature.outputs]
    is_detector = bool(detection_outputs(signature.output_structure, shapes))
    if not (is_detector and all(len(info.shape) == _BATCH_RANK - 1 for info in signature.inputs)):
        tensor_files.check_count(files[0], signature.inputs)
    places = itertools.count()

    def read(info: TensorInfo) -> np.ndarray:
        place = next(places)
        show_progress("reading photographs", min(place + 1, len(files)), len(files))
        pixels = Photograph.read(files[place % len(files)], info, preprocessing, is_detector).pixels
        made, wanted = pixels.shape[-2:], tuple(info.shape[-2:])
        if any(isinstance(size, int) and size != own for size, own in zip(wanted, made)):
            raise ValueError(
                f"the model's preprocessing gives photographs the size {made}, but input "
                f"{info.name!r} has {wanted}; change --input-shapes, or give --preprocess"
            )
        return pixels

    counts = [
        (_batch_of(info, signature) or 1) if len(info.shape) == _BATCH_RANK else 1
        for info in signature.inputs
    ]
    for start in range(0, len(files), sum(counts)):
        batches = [[read(info) for _ in range(n)] for info, n in zip(signature.inputs, counts)]
        yield str(files[start]), list(map(_joined, batches))


def _joined(batch: Sequence[np.ndarray]) -> np.ndarray:
    """Cut to the smallest, where the model takes any size."""
    common = tuple(map(slice, np.min([pixels.shape for pixels in batch], axis=0)))
    return np.concatenate([pixels[common] for pixels in batch])
