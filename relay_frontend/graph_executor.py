"""Relay's `GraphModule`, over a compiled model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm.runtime.module import BenchmarkResult

from relay_frontend.executors.library import Library
from relay_frontend.executors.tensors import as_input
from relay_frontend.executors.timing import timed
from relay_frontend.runtime import arrays
from relay_frontend.runtime.model import Model, placed, runner_of

__all__ = ["GraphModule", "create"]


class GraphModule:
    """Holds inputs and outputs between calls, so give each thread its own. They share the model."""

    def __init__(self, module: Model) -> None:
        if not isinstance(module, Model):
            raise TypeError(f'GraphModule takes lib["default"](device), not {module!r}')
        self._model = module
        self._names = [info.name for info in module.inputs]
        self._inputs: dict[int, np.ndarray] = {}
        self._outputs: list[np.ndarray] | None = None

    @property
    def module(self) -> "GraphModule":
        """Relay's runtime module, which has `time_evaluator` and the functions by name."""
        return self

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not callable(function := getattr(self, name, None)):
            raise KeyError(f"a GraphModule has no function {name!r}")
        return function

    def set_input(self, key: str | int | None = None, value: Any = None, **inputs: Any) -> None:
        """Copy in an input, by its name or position, or several as keywords."""
        for name, tensor in [*([] if key is None else [(key, value)]), *inputs.items()]:
            is_weight = name not in self._names and isinstance(self._model, Library)
            if is_weight and self._model.was_built_with(name, tensor):  # type: ignore[attr-defined]
                continue
            position = self._position(name)
            array = as_input(tensor, self._model.inputs[position])
            if position not in self._inputs or self._inputs[position].shape != array.shape:
                self._inputs[position] = arrays.empty(array.shape, array.dtype)
            self._inputs[position][...] = array

    def get_input(
        self, index: str | int, out: tvm.runtime.Tensor | None = None
    ) -> tvm.runtime.Tensor:
        """An input's own memory, so that a write to it sets the input; or a copy in `out`."""
        position = self._position(index)
        if position not in self._inputs:
            self.set_input(position, self._zeros(position))
        array = self._inputs[position]
        return arrays.to_tvm(array) if out is None else _copied(array, out, f"input {index!r}")

    def get_input_index(self, name: str) -> int:
        """-1 if there is no such input."""
        return self._names.index(name) if name in self._names else -1

    def get_input_info(self) -> tuple[dict[str, tuple[int | str, ...]], dict[str, str]]:
        """The inputs' shapes and their dtypes, by name."""
        infos = self._model.inputs
        return {i.name: i.shape for i in infos}, {i.name: i.dtype for i in infos}

    def run(self, **inputs: Any) -> None:
        self.set_input(**inputs)
        self._outputs = None  # so that a run that fails leaves no stale result
        if unset := [name for i, name in enumerate(self._names) if i not in self._inputs]:
            raise ValueError(f"call set_input for {', '.join(map(repr, unset))} before run")
        in_order = [array for _, array in sorted(self._inputs.items())]
        self._outputs = runner_of(self._model).run(in_order)

    def get_num_inputs(self) -> int:
        return len(self._names)

    def get_num_outputs(self) -> int:
        return len(self._model.outputs)

    def get_output(self, index: int, out: tvm.runtime.Tensor | None = None) -> tvm.runtime.Tensor:
        """An output of the last run, copied into `out` if that is given."""
        if self._outputs is None:
            raise ValueError("there is no output until run has succeeded")
        if not 0 <= index < len(self._outputs):
            raise ValueError(f"there is no output {index}: the model has {len(self._outputs)}")
        array = self._outputs[index]
        return tvm.runtime.tensor(array) if out is None else _copied(array, out, f"output {index}")

    def time_evaluator(
        self,
        func_name: str,
        dev: Any,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
    ) -> Callable[[], BenchmarkResult]:
        """A function that does as `benchmark` does."""
        if func_name != "run":
            raise ValueError(f"cannot time {func_name!r}: only 'run'")
        return lambda: self.benchmark(
            dev,
            repeat=repeat,
            number=number,
            min_repeat_ms=min_repeat_ms,
            cooldown_interval_ms=cooldown_interval_ms,
            repeats_to_cooldown=repeats_to_cooldown,
        )

    def benchmark(
        self,
        device: Any = None,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        *,
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **inputs: Any,
    ) -> BenchmarkResult:
        """`repeat` means of `number` runs each, in seconds. Inputs that are not set are zeros.

        A run always starts and ends in the host's memory, so `end_to_end` changes nothing.
        """
        if func_name != "run":
            raise ValueError(f"cannot time {func_name!r}: only 'run'")
        if device is not None:
            placed(self._model, device)
        self.set_input(**inputs)
        positions = range(len(self._names))
        tensors = [self._inputs[i] if i in self._inputs else self._zeros(i) for i in positions]
        tensors = list(map(arrays.for_kernels, tensors))
        runner = runner_of(self._model)

        def run() -> None:
            outputs = runner.run(tensors)
            if len(self._inputs) == len(tensors):
                self._outputs = outputs

        return timed(run, number, repeat, min_repeat_ms, cooldown_interval_ms, repeats_to_cooldown)

    def _zeros(self, position: int) -> np.ndarray:
        info = self._model.inputs[position]
        if not all(isinstance(size, int) for size in info.shape):
            raise ValueError(f"call set_input for {info.name!r} first: its shape is {info.shape}")
        return np.zeros(tuple(map(int, info.shape)), arrays.numpy_type(info.dtype))

    def _position(self, key: str | int) -> int:
        if key in self._names:
            return self._names.index(str(key))
        if isinstance(key, int) and 0 <= key < len(self._names):
            return key
        raise ValueError(
            f"there is no input {key!r}: the inputs are {self._names}. "
            "Weights that build was given are compiled in"
        )


def create(graph_json_str: str, libmod: Model, device: Any) -> GraphModule:
    """For `graph, lib, params = relay.build(...)`. The model alone has all that is needed."""
    return GraphModule(placed(libmod, device) if isinstance(libmod, Model) else libmod)


def _copied(array: np.ndarray, out: Any, what: str) -> tvm.runtime.Tensor:
    if not isinstance(out, tvm.runtime.Tensor) or str(out.dtype) != array.dtype.name:
        raise TypeError(f"out must be a TVM tensor of {array.dtype.name}, as {what} is")
    return out.copyfrom(array)
