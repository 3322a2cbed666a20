"""Relay's `GraphModule`, over a compiled model."""

import math
import time
from typing import Any

import numpy as np
import tvm
from tvm.runtime.module import BenchmarkResult

from relay_frontend.runtime import arrays
from relay_frontend.runtime.model import Model, runner_of

__all__ = ["GraphModule"]


class GraphModule:
    """Holds inputs and outputs between calls, so give each thread its own. They share the model."""

    def __init__(self, module: Model) -> None:
        if not isinstance(module, Model):
            raise TypeError(f'GraphModule takes lib["default"](device), not {module!r}')
        self._model = module
        self._names = [info.name for info in module.inputs]
        self._inputs: dict[int, np.ndarray] = {}
        self._outputs: list[np.ndarray] | None = None

    def set_input(self, key: str | int | None = None, value: Any = None, **inputs: Any) -> None:
        """Copy in an input, by its name or position, or several as keywords."""
        for name, tensor in [*([] if key is None else [(key, value)]), *inputs.items()]:
            position = self._position(name)
            array = arrays.to_numpy(tensor)
            info = self._model.inputs[position]
            info.check(array.shape, array.dtype.name)
            self._inputs[position] = arrays.empty(array.shape, info.dtype)
            self._inputs[position][...] = array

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
        if out is None:
            return tvm.runtime.tensor(array)
        if not isinstance(out, tvm.runtime.Tensor) or str(out.dtype) != array.dtype.name:
            raise TypeError(f"out must be a TVM tensor of {array.dtype.name}, as output {index} is")
        return out.copyfrom(array)

    def benchmark(
        self,
        device: Any = None,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        **inputs: Any,
    ) -> BenchmarkResult:
        """`repeat` means of `number` runs each, in seconds. Inputs that are not set are zeros.

        A run always starts and ends in the host's memory, so `end_to_end` changes nothing.
        """
        if func_name != "run" or min(repeat, number) < 1:
            raise ValueError(f"cannot time {func_name!r} with repeat={repeat} and number={number}")
        if device is not None:
            self._model["default"](device)
        self.set_input(**inputs)
        timed = GraphModule(self._model)
        for position, info in enumerate(self._model.inputs):
            if position in self._inputs:
                timed.set_input(position, self._inputs[position])
            elif all(isinstance(size, int) for size in info.shape):
                timed.set_input(position, np.zeros(tuple(map(int, info.shape)), info.dtype))

        def mean_seconds(runs: int) -> float:
            start = time.perf_counter()
            for _ in range(runs):
                timed.run()
            return (time.perf_counter() - start) / runs

        timed.run()  # loads the code
        number = max(number, math.ceil((min_repeat_ms or 0) / 1000 / mean_seconds(1)))
        return BenchmarkResult([mean_seconds(number) for _ in range(repeat)])

    def _position(self, key: str | int) -> int:
        if key in self._names:
            return self._names.index(str(key))
        if isinstance(key, int) and 0 <= key < len(self._names):
            return key
        raise ValueError(
            f"there is no input {key!r}: the inputs are {self._names}. "
            "Weights that build was given are compiled in"
        )
