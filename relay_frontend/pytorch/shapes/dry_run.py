"""One run of a model on fake tensors, which have a shape and no data."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from relay_frontend.pytorch.capture.exporting import gist, quietly
from relay_frontend.pytorch.capture.objects.preserving import preserved
from relay_frontend.pytorch.capture.records import with_dataclasses
from relay_frontend.pytorch.capture.recurrent import in_one_call
from relay_frontend.pytorch.capture.torchscript import Script, replay
from relay_frontend.pytorch.internals import (
    DataDependentOutputException,
    DisableTorchFunction,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    GuardOnDataDependentSymNode,
    ShapeEnv,
    disable_current_modes,
    enable_python_dispatcher,
    pop_mode_temporarily,
)
from relay_frontend.pytorch.nodes import name_of
from relay_frontend.pytorch.own.functions import opaque_functions
from relay_frontend.pytorch.shapes.nests import (
    Blank,
    blanks,
    leaves,
    mapped,
    read_shapes,
    resized,
    shapes,
)
from relay_frontend.pytorch.shapes.rules import rule_of
from relay_frontend.pytorch.shapes.twins import twin_of

_READS_VALUES = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
_NEEDS_DATA = (
    GuardOnDataDependentSymNode,
    DataDependentOutputException,
    DynamicOutputShapeException,
)


class NeedsDataError(ValueError):
    """The shapes of the inputs do not settle the answer."""


def runnable(model: Any) -> Any:
    """`model` as Python code that fake tensors can pass through."""
    if isinstance(model, ExportedProgram):
        return torch.export.unflatten(model)
    if isinstance(model, Script):
        return replay(model)
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"expected an nn.Module or a function, not {model!r:.80}")
    return model


class DryRun(TorchFunctionMode):
    """Runs a copy of a model once. Subclasses may watch each layer and each operator."""

    def __init__(self, model: Any, env: ShapeEnv | None = None, use_rules: bool = True) -> None:
        super().__init__()
        self._fake_mode = FakeTensorMode(shape_env=env or ShapeEnv(), allow_non_fake_inputs=True)
        self._original = model
        self._model, layers = twin_of(model)
        self.layers = list(layers)
        self.places = [name_of(model) or type(model).__name__]  # the layers that are running
        self._fakes: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._blamed: dict[BaseException, list[str]] = {}
        weights = (weight for _, layer in layers.values() for weight in layer.parameters(False))
        floats = (weight.dtype for weight in weights if weight.dtype.is_floating_point)
        self._dtype = next(floats, torch.get_default_dtype())
        for twin, (name, original) in layers.items():
            self._watch(twin, name, original, rule_of(original) if use_rules else None)

    def outputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The model's result, where a `Blank` stands for each tensor, coming in and going out."""
        try:
            # The copy shares its classes, globals and caches with the model.
            with (
                preserved(self._original, kwargs),
                quietly(),
                opaque_functions(),
                torch.no_grad(),
                enable_python_dispatcher(),
                self._fake_mode,
                self,
            ):
                args, kwargs = with_dataclasses(self._tensors((args, kwargs), self._dtype))
                with self._blaming(self.places[0], (args, kwargs), is_layer=True):
                    return blanks(self.call_model(self._model, args, kwargs))
        except _NEEDS_DATA as error:
            raise NeedsDataError(
                f"{self._blame(error)}: it needs a tensor's values, and there are only shapes; "
                "give the layer an output_shape_for method, or see register_output_shape"
            ) from error
        except Exception as error:  # the user's code runs here, and may raise anything
            raise ValueError(f"{self._blame(error)}: {gist(error)}") from error

    def call_model(self, model: Any, args: Any, kwargs: Any) -> Any:
        return model(*args, **kwargs)

    def call_layer(self, name: str, layer: nn.Module, call: Callable[[], Any]) -> Any:
        return call()

    def call_operator(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)

    def to_user(self, size: Any) -> Any:
        """One of PyTorch's sizes, as users and their rules see it."""
        return size

    def from_user(self, size: Any) -> Any:
        return size

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func)
        if name in _READS_VALUES and _is_real(args[0]) and not args[0].is_meta:
            with disable_current_modes():
                return func(*args)
        args, kwargs = mapped(self._fake, (args, kwargs or {}))
        if func is nn.functional.embedding:  # a shape does not say that it is of integers
            args = (args[0].long(), *args[1:])
        with self._blaming(name, (args, kwargs), is_layer=False):
            return self.call_operator(in_one_call(func, args, kwargs), args, kwargs)

    def _watch(self, twin: nn.Module, name: str, original: nn.Module, rule: Any) -> None:
        inner = twin.forward if rule is None else functools.partial(self._follow, rule)
        kind = type(original).__name__
        place = f"{name if name.isprintable() else repr(name)} ({kind})" if name else kind

        @functools.wraps(twin.forward)
        def forward(*args: Any, **kwargs: Any) -> Any:
            self.places.append(place)
            try:
                with self._blaming(place, (args, kwargs), is_layer=True):
                    return self.call_layer(name, twin, lambda: inner(*args, **kwargs))
            finally:
                self.places.pop()

        vars(twin)["forward"] = forward

    def _follow(self, rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = blanks((args, kwargs))
        dtypes = [leaf.dtype for leaf in leaves(given) if isinstance(leaf, Blank)]
        args, kwargs = shapes(resized(self.to_user, given))
        # A rule is ordinary code: it may run real tensors, or ask for another layer's shape.
        with disable_current_modes(), pop_mode_temporarily():
            result = read_shapes(rule(*args, **kwargs))
        floats = (dtype for dtype in dtypes if dtype and dtype.is_floating_point)
        return self._tensors(result, next(floats, self._dtype))

    def _tensors(self, nest: Any, dtype: torch.dtype) -> Any:
        return mapped(
            lambda x: torch.empty(x.shape, dtype=x.dtype or dtype) if isinstance(x, Blank) else x,
            resized(self.from_user, nest),
        )

    def _fake(self, value: Any) -> Any:
        """No operator sees a real tensor, so none can change one."""
        if not _is_real(value):
            return value
        if id(value) not in self._fakes:  # holding the tensor keeps its id from being used again
            self._fakes[id(value)] = value, torch.empty(value.shape, dtype=value.dtype)
        return self._fakes[id(value)][1]

    @contextlib.contextmanager
    def _blaming(self, name: str, inputs: Any, is_layer: bool) -> Iterator[None]:
        """Note the innermost layer and operator that an error passes, but let models catch it."""
        try:
            yield
        except Exception as error:
            with DisableTorchFunction():
                given = [x for x in leaves(inputs) if torch.is_tensor(x) and not is_lazy(x)]
                text = " and ".join(
                    dict.fromkeys(str(mapped(self.to_user, x.shape)) for x in given)
                )
            layer, operator = self._blamed.setdefault(error, ["", ""])
            if is_layer and not layer:
                self._blamed[error][0] = f"{name} cannot take {text}"
            elif not is_layer and not operator and given:
                self._blamed[error][1] = f"{name} of {text}"
            raise

    def _blame(self, error: Exception) -> str:
        layer, operator = self._blamed.get(error, ["", ""])
        layer = layer or f"{self.places[0]} cannot take its inputs"
        is_news = operator and not layer.startswith(operator.replace(" of ", " cannot take ", 1))
        return f"{layer}, in {operator}" if is_news else layer


def _is_real(value: Any) -> bool:
    return torch.is_tensor(value) and not isinstance(value, FakeTensor) and not is_lazy(value)
