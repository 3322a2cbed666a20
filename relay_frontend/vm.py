"""Relay's virtual machine. Any model may have dynamic shapes, so it is only a way to call one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm.runtime.module import BenchmarkResult

from relay_frontend.build_module import Params, build
from relay_frontend.executors.arguments import target_of
from relay_frontend.executors.tensors import as_input, bound_inputs, result_of
from relay_frontend.executors.timing import timed
from relay_frontend.runtime import arrays
from relay_frontend.runtime.model import Model, placed, runner_of
from schedules.targets import TargetLike

__all__ = ["VirtualMachine", "compile"]


def compile(
    mod: tvm.IRModule,
    target: TargetLike | None = None,
    target_host: TargetLike | None = None,
    params: Params | None = None,
    **options: Any,
) -> Model:
    """`relay.build`, with the arguments in Relay's order. `options` are its other keywords."""
    if isinstance(target_host, dict) and "kind" not in target_host:
        raise TypeError("vm.compile takes (mod, target, target_host, params): pass params= by name")
    return build(mod, target_of(target, target_host), params, **options)


class VirtualMachine:
    """Holds inputs and outputs between calls, so give each thread its own."""

    def __init__(self, exe: Model, device: Any, memory_cfg: Any = None) -> None:
        """The model plans its own memory, so `memory_cfg` changes nothing."""
        if not isinstance(exe, Model):
            raise TypeError(f"VirtualMachine takes what relay.vm.compile returns, not {exe!r:.80}")
        first = device[0] if isinstance(device, list | tuple) and device else device
        self._model = placed(exe, first)
        self._names = [info.name for info in exe.inputs]
        self._inputs: dict[int, np.ndarray] = {}
        self._outputs: list[np.ndarray] | None = None

    @property
    def module(self) -> "VirtualMachine":
        """Relay's runtime module, which has `time_evaluator`."""
        return self

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Copy in all the inputs."""
        _require_main(func_name)
        self._inputs = dict(enumerate(map(_copy, bound_inputs(self._model, args, kwargs))))

    def set_one_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Copy in one input, as `name=tensor`, or as its name or position and then the tensor."""
        _require_main(func_name)
        pairs = [*kwargs.items(), *([args] if args else [])]
        if len(pairs) != 1 or len(pairs[0]) != 2:
            raise TypeError("set_one_input takes name=tensor, or a name or position and a tensor")
        key, tensor = pairs[0]
        position = key if isinstance(key, int) else self.get_input_index(key)
        if not 0 <= position < len(self._names):
            raise ValueError(f"there is no input {key!r}: the inputs are {self._names}")
        self._inputs[position] = _copy(as_input(tensor, self._model.inputs[position]))

    def get_input_index(self, input_name: str, func_name: str = "main") -> int:
        """-1 if there is no such input."""
        _require_main(func_name)
        return self._names.index(input_name) if input_name in self._names else -1

    def invoke_stateful(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Run on these inputs, or else on those that were set. `get_outputs` has the results."""
        _require_main(func_name)
        self._outputs = None  # so that a run that fails leaves no stale result
        if args or kwargs:
            self.set_input(func_name, *args, **kwargs)
        if unset := [name for i, name in enumerate(self._names) if i not in self._inputs]:
            raise ValueError(f"give {', '.join(map(repr, unset))} here, or to set_input before")
        self._outputs = runner_of(self._model).run([x for _, x in sorted(self._inputs.items())])

    def invoke(self, func_name: str, /, *args: Any, **kwargs: Any) -> Any:
        """A TVM tensor, or nested lists of them."""
        self.invoke_stateful(func_name, *args, **kwargs)
        return result_of(self._model, self._outputs or [])

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke("main", *args, **kwargs)

    def get_outputs(self) -> list[tvm.runtime.Tensor]:
        """Those of the last run, in a flat list."""
        if self._outputs is None:
            raise ValueError("there is no output until a run has succeeded")
        return list(map(tvm.runtime.tensor, self._outputs))

    def time_evaluator(
        self, func_name: str, dev: Any, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[[str], BenchmarkResult]:
        """A function of "main" that does as `benchmark` does."""
        if func_name not in ("invoke", "invoke_stateful"):
            raise ValueError(f"cannot time {func_name!r}: only 'invoke' and 'invoke_stateful'")
        return lambda name: self.benchmark(
            dev, func_name=name, repeat=repeat, number=number, min_repeat_ms=min_repeat_ms
        )

    def benchmark(
        self,
        device: Any,
        *args: Any,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """As `GraphModule.benchmark`, on these inputs or else on those that were set."""
        placed(self._model, device)
        if args or kwargs:
            self.set_input(func_name, *args, **kwargs)

        def run() -> None:
            self.invoke_stateful(func_name)

        return timed(run, number, repeat, min_repeat_ms, cooldown_interval_ms, repeats_to_cooldown)


def _require_main(name: Any) -> None:
    if not isinstance(name, str) or name != "main":
        raise ValueError(f"a model has only the function 'main', not {name!r:.80}")


def _copy(array: np.ndarray) -> np.ndarray:
    copy = arrays.empty(array.shape, array.dtype)
    copy[...] = array
    return copy
