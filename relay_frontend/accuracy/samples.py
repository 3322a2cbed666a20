"""The inputs that a narrow build is calibrated and measured on, checked and laid flat."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_frontend.accuracy.spool import Spool
from relay_frontend.runtime import arrays, structure
from relay_frontend.runtime.signature import Signature

Call = tuple[Sequence[Any], Mapping[str, Any]]  # arguments by position, and by name


@dataclass(frozen=True)
class SampleFiles:
    """Calibration that can be read only once the model's inputs are known."""

    read: Callable[[Signature], Iterator[tuple[str, Sequence[np.ndarray]]]]  # each with its name


def calibration_samples(calibration: Iterable[Any] | SampleFiles, signature: Signature) -> Spool:
    """It goes through `calibration` once."""
    if isinstance(calibration, SampleFiles):
        named: Iterable[tuple[str, Any]] = calibration.read(signature)
    else:
        named = ((f"calibration sample {i}", sample) for i, sample in enumerate(calibration))
    samples = Spool()
    is_varied = False
    for name, sample in named:
        try:
            flat = sample if isinstance(calibration, SampleFiles) else _flat(sample, signature)
            tensors = _checked(flat, signature)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{name}: {error}") from None
        is_varied = is_varied or _is_varied(tensors)
        samples.append(tensors)
    if not samples:
        raise ValueError("calibration has no samples: give some typical inputs")
    if not is_varied:
        _warn_of_constants("the calibration data")
    return samples


def rereadable(calibration: Iterable[Any] | SampleFiles, signature: Signature) -> SampleFiles:
    """For several builds, where `calibration` may be a generator."""
    if isinstance(calibration, SampleFiles):
        return calibration
    kept = calibration_samples(calibration, signature)
    return SampleFiles(lambda _: ((f"calibration sample {i}", one) for i, one in enumerate(kept)))


def first_sample(samples: Iterable[Any] | SampleFiles, signature: Signature) -> list[np.ndarray]:
    if isinstance(samples, SampleFiles):
        return _checked(next(samples.read(signature))[1], signature)
    return _checked(_flat(next(iter(samples)), signature), signature)


def example_samples(example: Call | None, signature: Signature) -> Spool:
    """Empty if there is no example, or if it gives only shapes, as `torch.empty` may."""
    samples = Spool()
    if example is not None:
        tensors = list(map(arrays.to_numpy, structure.bind(signature.input_structure, *example)))
        if not any(map(_has_nan, tensors)):
            samples.append(tensors)
            if not _is_varied(tensors):
                _warn_of_constants("the example")
    return samples


def _flat(sample: Any, signature: Signature) -> list[Any]:
    call = signature.input_structure
    if hasattr(sample, "dtype") and len(signature.inputs) == 1:
        return [sample]
    if isinstance(sample, Mapping) and sample.keys() == set(call["keys"]):
        return structure.bind(call, (), sample)
    # A DataLoader gives arguments as a list, and a detector's one argument is a list.
    takes_a_list = [item["kind"] for item in call["items"]] in (["list"], ["tuple"])
    is_one_argument = takes_a_list and isinstance(sample, list | tuple) and _are_tensors(sample)
    if isinstance(sample, list | tuple) and not is_one_argument:
        return structure.bind(call, sample, {})
    return structure.bind(call, (sample,), {})


def _are_tensors(items: Iterable[Any]) -> bool:
    return all(hasattr(item, "dtype") for item in items)


def _checked(given: Sequence[Any], signature: Signature) -> list[np.ndarray]:
    for info, tensor in zip(signature.inputs, given):
        if not hasattr(tensor, "dtype"):
            raise TypeError(f"input {info.name!r} must be a tensor, got a {type(tensor).__name__}")
    tensors = list(map(arrays.to_numpy, given))
    signature.check([(tensor.shape, tensor.dtype.name) for tensor in tensors])
    for info, tensor in zip(signature.inputs, tensors):
        if _has_nan(tensor):
            raise ValueError(f"input {info.name!r} holds NaN")
    return tensors


def _has_nan(tensor: np.ndarray) -> bool:
    return bool(np.isnan(tensor).any())


def _is_varied(tensors: Sequence[np.ndarray]) -> bool:
    many = [tensor for tensor in tensors if tensor.size > 1]
    return not many or any((tensor != _first_of(tensor)).any() for tensor in many)


def _first_of(tensor: np.ndarray) -> np.ndarray:
    """Of each plane, since a blank photograph's channels differ once they are normalised."""
    is_image = tensor.ndim > 2 and min(tensor.shape[-2:]) > 1
    return tensor[..., :1, :1] if is_image else tensor.flat[:1]


def _warn_of_constants(what: str) -> None:
    warnings.warn(
        f"{what} is constant, so it shows little of how the model will round; "
        "give typical inputs as calibration",
        stacklevel=1,
    )
