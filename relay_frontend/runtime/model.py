"""A compiled model, called as the PyTorch module was."""

import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from relay_frontend.runtime import arrays, model_file, structure
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.execution.cpu import Cpu
from relay_frontend.runtime.execution.executor import Executor
from relay_frontend.runtime.execution.gpu import Gpu
from relay_frontend.runtime.limits import SizeLimit
from relay_frontend.runtime.profile import Profile, measure
from relay_frontend.runtime.signature import Signature, TensorInfo
from relay_frontend.vision.preprocessing import Preprocessing
from schedules.host import threads as kernel_threads
from schedules.host.loading import load_tvm_runtime
from schedules.host.machine import require_supported

T = TypeVar("T")

_REMEMBERED_SHAPES = 256


class Model:
    """A compiled model. Calls are safe from many threads, where they take turns, and after a fork.

    Its code is loaded on the first call, so a model built for another machine can still be saved.
    """

    def __init__(self, artifact: Artifact, threads: int | None = None) -> None:
        load_tvm_runtime()
        weights = tuple(map(arrays.for_kernels, artifact.weights))
        self._artifact = dataclasses.replace(artifact, weights=weights)
        self._threads = None if threads is None else kernel_threads.checked_count(threads)
        self._limit = SizeLimit(artifact.kernels)
        self._check = functools.lru_cache(_REMEMBERED_SHAPES)(
            functools.partial(_check, artifact.signature, self._limit)
        )
        self._device = Gpu() if artifact.machine.kind == "cuda" else Cpu(self._threads)
        self._executor: Executor | None = None

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The name, shape and dtype of each input tensor."""
        return self._artifact.signature.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The name, shape and dtype of each output tensor."""
        return self._artifact.signature.outputs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the model. The outputs are torch tensors if any input is one, else NumPy arrays."""
        signature = self._artifact.signature
        tensors = structure.bind(signature.input_structure, args, kwargs)
        outputs = self._call_flat(tensors)
        if any(map(arrays.is_torch, tensors)):
            outputs = list(map(_as_torch, outputs))
        return structure.rebuild(signature.output_structure, iter(outputs))

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Time each kernel of a call with these inputs. Print the result for a table."""
        call = self._artifact.signature.input_structure
        return self._profile_flat(structure.bind(call, args, kwargs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically."""
        model_file.write(self._artifact, path)

    def export_library(self, path: str | os.PathLike[str]) -> None:
        """Relay's name for `save`. Open the file with `load`, not with TVM's `load_module`."""
        self.save(path)

    def __getitem__(self, name: str) -> Callable[[Any], "Model"]:
        """Relay's `lib["default"](device)`, which gives what a `GraphModule` takes."""
        if name != "default":
            raise KeyError(f"a model holds only the module 'default', not {name!r}")
        return self._on_device

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<Model {inputs} -> {outputs}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._artifact, self._threads)

    def _on_device(self, device: Any) -> "Model":
        kind = self._artifact.machine.kind
        if str(device) != ("cuda:0" if kind == "cuda" else "cpu:0"):
            raise ValueError(f"the model was built for {kind}, and cannot run on {device}")
        return self

    def _annotated(
        self,
        preprocessing: Preprocessing | None,
        labels: Sequence[str] | None,
        random_weights: bool = False,
    ) -> "Model":
        """A copy that carries what a model's origin says of its images, classes and weights."""
        artifact = dataclasses.replace(
            self._artifact,
            preprocessing=preprocessing,
            labels=None if labels is None else tuple(labels),
            random_weights=random_weights,
        )
        return Model(artifact, self._threads)

    def _renamed(self, names: Sequence[str]) -> "Model":
        """A copy whose inputs have these names, if it takes that many tensors by position."""
        signature = self._artifact.signature.renamed(names)
        return Model(dataclasses.replace(self._artifact, signature=signature), self._threads)

    def _call_flat(self, tensors: Sequence[Any]) -> list[Any]:
        """One array for each of `outputs`, from one tensor for each of `inputs`."""
        return self._run(tensors)[0]

    def _run(self, tensors: Sequence[Any]) -> tuple[list[Any], dict[str, int]]:
        """The outputs, and the value of each symbolic size."""
        sizes, signature = self._accept(tensors), self._artifact.signature
        executor = self._executor or self._on_executor(lambda executor: executor, tensors)
        if not signature.found_sizes:
            return executor.run(tensors), sizes
        sizes = dict(sizes)

        def note_sizes(found: Sequence[int]) -> None:
            signature.add_found(sizes, found)
            self._limit.check(sizes)

        return executor.run(tensors, note_sizes), sizes

    def _profile_flat(self, tensors: Sequence[Any]) -> Profile:
        sizes, kernels = self._run(tensors)[1], self._artifact.kernels
        return self._on_executor(
            lambda executor: measure(executor, kernels, tensors, sizes), tensors
        )

    def _accept(self, tensors: Sequence[Any]) -> dict[str, int]:
        """Check `tensors`, and return the values that they give the symbols."""
        home = "cuda:0" if isinstance(self._device, Gpu) else "cpu"
        for info, tensor in zip(self.inputs, tensors):
            if not (isinstance(tensor, np.generic) or hasattr(tensor, "__dlpack_device__")):
                raise TypeError(
                    f"input {info.name!r} must be a NumPy array or a torch tensor, "
                    f"got a {type(tensor).__name__}"
                )
            if (device := arrays.device_of(tensor)) not in ("cpu", home):
                raise ValueError(
                    f"input {info.name!r} is on {device}, but the model runs on {home}"
                )
        return self._check(*[(tuple(tensor.shape), tensor.dtype) for tensor in tensors])

    def _on_executor(self, job: Callable[[Executor], T], tensors: Sequence[Any] = ()) -> T:
        def executor() -> Executor:
            if self._executor is None:
                self._executor = Executor(self._artifact, self._device)
            return self._executor

        if self._executor is None:
            require_supported(self._artifact.machine)
        return self._device.run(lambda: job(executor()), tensors)


def load(path: str | os.PathLike[str], threads: int | None = None) -> Model:
    """The model saved at `path`. It is native code: load only what you would run as a program."""
    return loaded(model_file.read(path), threads)


def loaded(artifact: Artifact, threads: int | None) -> Model:
    """A model whose code is loaded at once, so that a machine which it does not fit shows now."""
    model = Model(artifact, threads)
    model._on_executor(lambda _: None)
    return model


def _as_torch(output: Any) -> Any:
    torch = sys.modules["torch"]
    return torch.from_numpy(output) if isinstance(output, np.ndarray) else torch.from_dlpack(output)


def _check(
    signature: Signature, limit: SizeLimit, *given: tuple[Sequence[int], Any]
) -> dict[str, int]:
    def name(dtype: Any) -> str:
        return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")

    sizes = signature.check([(shape, name(dtype)) for shape, dtype in given])
    limit.check(sizes)
    return sizes
