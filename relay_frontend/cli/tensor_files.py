"""The files that `topi-ext run` reads inputs from and writes outputs to."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import UnidentifiedImageError

from ..runtime.atomic_write import atomic_write
from ..runtime.preprocessing import Preprocessing
from ..runtime.signature import TensorInfo


def read_inputs(
    path: Path, inputs: Sequence[TensorInfo], preprocessing: Preprocessing | None
) -> list[np.ndarray]:
    """One array for each of `inputs`, from an .npz file, an .npy file or a photograph."""
    names = [info.name for info in inputs]
    suffix = path.suffix.lower()
    if suffix != ".npz" and len(names) != 1:
        raise ValueError(f"{path} holds one input, but the model takes {names}; give an .npz file")
    if suffix not in (".npz", ".npy"):
        pixels = _read_photograph(path, preprocessing)
        return [pixels if len(inputs[0].shape) == pixels.ndim else pixels[None]]
    found = _read_arrays(path)
    # np.savez(file, a, b) calls its arrays arr_0 and arr_1.
    for keys in (names, [f"arr_{i}" for i in range(len(names))]):
        if found.keys() == set(keys):
            return [found[key] for key in keys]
    raise ValueError(f"{path} holds the arrays {list(found)}, but the model takes {names}")


def write_outputs(path: Path, outputs: Sequence[TensorInfo], values: Sequence[np.ndarray]) -> None:
    """Save an .npz file. `np.savez` would take an output named "file" for its own argument."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for info, value in zip(outputs, values):
            with archive.open(f"{info.name}.npy", "w", force_zip64=True) as member:
                np.save(member, value)


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise ValueError(f"{path} is not a whole NumPy file of numeric arrays") from None


def _read_photograph(path: Path, preprocessing: Preprocessing | None) -> np.ndarray:
    if preprocessing is None:
        raise ValueError(
            f"cannot use {path}: the model has no image preprocessing; "
            "give an .npz or .npy file, or compile it with --preprocess"
        )
    try:
        return preprocessing.read(path)
    except UnidentifiedImageError:
        raise ValueError(f"{path} is not an image, an .npz or an .npy file") from None
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from None
