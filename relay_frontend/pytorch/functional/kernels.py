"""The compiled forms of one operator: one for each set of options and fixed sizes."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from relay_frontend.pytorch.devices import target_for
from relay_frontend.pytorch.dtypes import dtype_name
from relay_frontend.pytorch.functional import cache
from relay_frontend.pytorch.functional.arguments import OpenSize, TensorType
from relay_frontend.pytorch.internals import OpOverload, schema_of
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.model import Model


class Kernels:
    """`open_sizes` has, by name, each tensor's open axes, and each integer that is open."""

    def __init__(self, operator: OpOverload, open_sizes: Mapping[str, Sequence[int]]) -> None:
        self._operator = operator
        self._open = open_sizes
        self._names = [parameter.name for parameter in schema_of(operator).arguments]
        is_tensor = [str(parameter.type) == "Tensor" for parameter in schema_of(operator).arguments]
        self._tensors = sum(is_tensor)  # they come first
        self._sizes = [
            place
            for place, name in enumerate(self._names)
            if name in open_sizes and not is_tensor[place]
        ]
        self._models: dict[Any, Model] = {}
        self._compiling = threading.Lock()

    def run(self, args: Sequence[Any]) -> Any:
        tensors = [tensor.contiguous() for tensor in args[: self._tensors]]
        # As many threads as PyTorch has: one in a DataLoader's worker, say.
        key = (
            tuple(map(self._pattern, self._names, args)),
            tensors[0].device,
            torch.get_num_threads(),
        )
        model = self._models.get(key) or self._load(*key)
        if self._sizes:  # they travel as the shape of a tensor with no elements
            tensors.append(tensors[0].new_empty(0, *(args[place] for place in self._sizes)))
        return model(*tensors)

    def _pattern(self, name: str, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return OpenSize(name) if name in self._open else value
        axes = self._open.get(name, ())
        shape = [None if axis in axes else size for axis, size in enumerate(value.shape)]
        return value.dtype, *shape

    def _load(self, patterns: Sequence[Any], device: torch.device, threads: int) -> Model:
        title = self._operator.overloadpacket.__name__
        arguments = [
            TensorType(name, dtype_name(dtype, f"{title}: the {name}"), tuple(shape))
            for name, (dtype, *shape) in zip(self._names, patterns[: self._tensors])
        ] + list(patterns[self._tensors :])

        def build() -> Artifact:
            from relay_frontend.pytorch.functional import building  # which takes seconds

            return building.build(self._operator, arguments, target_for(device))

        key = patterns, device, threads
        with self._compiling:
            if key not in self._models:
                self._models[key] = cache.model(title, repr(arguments), device, threads, build)
        return self._models[key]
