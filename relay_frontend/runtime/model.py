"""A compiled model, called as the PyTorch module was."""

import os
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from relay_frontend.runtime import arrays, model_file, structure
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.detection_outputs import detection_outputs
from relay_frontend.runtime.precision_table import PrecisionRecord, PrecisionTable
from relay_frontend.runtime.profile import Profile
from relay_frontend.runtime.runner import Runner
from relay_frontend.runtime.signature import TensorInfo
from relay_frontend.vision import model_input
from relay_frontend.vision.frames import frame_of
from relay_frontend.vision.preprocessing import open_photograph


class Model:
    """A compiled model. Calls are safe from many threads, and on a CPU after a fork.

    Its code is loaded on the first call, so a model built for another machine can still be saved.
    """

    def __init__(
        self, artifact: Artifact, threads: int | None = None, device: Any = None, streams: int = 1
    ) -> None:
        self._runner = Runner(artifact, threads, device, streams)
        self._signature = artifact.signature
        self._flat_count = structure.flat_count(self._signature.input_structure)
        self._gives_one = self._signature.output_structure["kind"] == "tensor"

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The name, shape and dtype of each input tensor."""
        return self._signature.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The name, shape and dtype of each output tensor."""
        return self._signature.outputs

    @property
    def precision(self) -> PrecisionTable:
        """Each layer's arithmetic, and the outputs' measured `error`."""
        return PrecisionTable(self._runner.variant.precision or PrecisionRecord())

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The class names, from class 0, if it was compiled with any."""
        return self._runner.artifact.labels

    def preprocess(self, image: str | os.PathLike[str] | BinaryIO | Image.Image) -> np.ndarray:
        """A photograph as the array that the model takes, as `topi-ext run` makes it.

        One from a file is turned upright first. A Pillow image is taken as it is.
        """
        artifact = self._runner.artifact
        steps = artifact.preprocessing
        shapes = [info.shape for info in self.outputs]
        is_detector = bool(detection_outputs(self._signature.output_structure, shapes))
        if not (steps or is_detector or artifact.frames):
            raise ValueError(
                "the model has no image preprocessing; `topi-ext compile` stores a library "
                "model's own, or that of --preprocess"
            )
        if not isinstance(image, Image.Image):
            if not (isinstance(image, str | os.PathLike) or hasattr(image, "read")):
                raise TypeError(
                    "preprocess takes a path, a binary file or a Pillow image, "
                    f"got a {type(image).__name__}"
                )
            image = open_photograph(image)  # type: ignore[arg-type]
        if artifact.frames:
            return frame_of(image, artifact.frames)
        info = self.inputs[0]
        if is_detector or steps is None:
            steps = model_input.for_detector(steps, image, info.shape)
        return model_input.pixels_of(image, steps, len(info.shape), info.dtype)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the model. The outputs are torch tensors if any input is one, else NumPy arrays."""
        tensors: Sequence[Any] = args
        if kwargs or len(args) != self._flat_count:
            tensors = structure.bind(self._signature.input_structure, args, kwargs)
        outputs = self._runner.run(tensors)
        for tensor in tensors:
            if type(tensor) is not np.ndarray and arrays.is_torch(tensor):
                outputs = list(map(arrays.to_torch, outputs))
                break
        if self._gives_one:
            return outputs[0]
        return structure.rebuild(self._signature.output_structure, iter(outputs))

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Time each kernel of a call with these inputs. Print the result for a table."""
        return self._runner.profile(structure.bind(self._signature.input_structure, args, kwargs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically."""
        model_file.write(self._runner.artifact, path)

    def export_library(self, path: str | os.PathLike[str]) -> None:
        """Relay's name for `save`. Open the file with `load`, not with TVM's `load_module`."""
        self.save(path)

    def __getitem__(self, name: str) -> Callable[[Any], "Model"]:
        """Relay's `lib["default"](device)`, which gives what a `GraphModule` takes."""
        if name != (own := self._runner.artifact.name):
            raise KeyError(f"a model holds only the module {own!r}, not {name!r}")
        return self._on_device

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<Model {inputs} -> {outputs}>"

    def __reduce__(self) -> tuple[Any, ...]:
        runner = self._runner
        contents = model_file.to_bytes(runner.artifact)
        return _unpickled, (contents, runner.threads, runner.device, runner.streams)

    def _on_device(self, device: Any) -> "Model":
        runner = self._runner.on(device)
        if runner.device in ("cpu", self._runner.device):
            return self
        moved = object.__new__(Model)  # a copy would go through `__reduce__`, and share nothing
        moved.__dict__ |= vars(self) | {"_runner": runner}
        return moved


def _unpickled(contents: bytes, threads: int | None, device: Any, streams: int) -> Model:
    return Model(model_file.from_bytes(contents), threads, device, streams)


def placed(model: Model, device: Any) -> Model:
    """`model` on `device`, or an error if it was built for another kind."""
    return model._on_device(device)


def runner_of(model: Model) -> Runner:
    """For our own code. It is no attribute, since all that a `Model` shows is promised to users."""
    return model._runner


def load(
    path: str | os.PathLike[str],
    threads: int | None = None,
    streams: int = 1,
    mmap: bool = False,
    *,
    device: Any = None,
) -> Model:
    """The model saved at `path`. It is native code: load only what you would run as a program.

    On a CPU, as many calls as `streams` run side by side, and they share out the `threads`.
    With `mmap`, processes share the weights, and the file may be replaced only by renaming.
    `device`, such as "cuda:1", is the one GPU that it runs on; with none it follows its inputs.
    """
    model = Model(model_file.read(path, mapped=mmap), threads, device, streams)
    runner_of(model).load_code()
    return model
