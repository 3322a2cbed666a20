"""The NumPy files that `topi-ext run` reads inputs from and writes outputs to."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from relay_frontend.runtime.signature import TensorInfo
from schedules.host.atomic_write import atomic_write


def is_photograph(path: Path) -> bool:
    return path.suffix.lower() not in (".npz", ".npy")


def check_count(path: Path, inputs: Sequence[TensorInfo]) -> None:
    if path.suffix.lower() != ".npz" and len(inputs) != 1:
        names = [info.name for info in inputs]
        raise ValueError(f"{path} holds one input, but the model takes {names}; give an .npz file")


def read_inputs(path: Path, inputs: Sequence[TensorInfo]) -> list[np.ndarray]:
    """One array for each of `inputs`, from an .npz or .npy file."""
    names = [info.name for info in inputs]
    found = _read_arrays(path)
    # np.savez(file, a, b) calls its arrays arr_0 and arr_1.
    spellings = [names, [f"arr_{i}" for i in range(len(names))]]
    if len(names) == 1:  # the only item of a list also goes by the list's name
        spellings.append([names[0].removesuffix("_0")])
    for keys in spellings:
        if found.keys() == set(keys):
            return [_as_input(found[key], info) for key, info in zip(keys, inputs)]
    raise ValueError(f"{path} holds the arrays {list(found)}, but the model takes {names}")


def write_outputs(path: Path, outputs: Sequence[TensorInfo], values: Sequence[np.ndarray]) -> None:
    """Save an .npz or .npy file. `np.savez` would take an output named "file" for its argument."""
    values = [v.astype("float32") if v.dtype.name == "bfloat16" else v for v in values]
    if path.suffix.lower() == ".npy":
        if len(values) != 1:
            names = [info.name for info in outputs]
            raise ValueError(f"{path} holds one output, but the model gives {names}; use .npz")
        with atomic_write(path) as file:
            np.save(file, values[0])
        return
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for info, value in zip(outputs, values):
            with archive.open(f"{info.name}.npy", "w", force_zip64=True) as member:
                np.save(member, value)


def _as_input(array: np.ndarray, info: TensorInfo) -> np.ndarray:
    """NumPy's files have no bfloat16, so float32 stands for it, both ways."""
    is_stand_in = (array.dtype.name, info.dtype) == ("float32", "bfloat16")
    return array.astype(info.dtype) if is_stand_in else array


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with open(path, "rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            return {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except MemoryError as error:
            raise ValueError(f"{path} is damaged, or too large: {error}") from None
        except Exception as error:  # a damaged file fails in any of many readers
            raise ValueError(f"{path} is not a whole NumPy file of numeric arrays") from error
