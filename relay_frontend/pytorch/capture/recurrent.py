"""Recurrent layers as one operator. Export would run each step, and so fix how many there are.

A packed sequence is unpacked for each layer, by the lengths that it was packed with.
"""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.library import custom_op
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.overrides import TorchFunctionMode

from relay_frontend.pytorch.capture.torchscript.known import eagerly
from relay_frontend.pytorch.internals import OpOverload, check, get_proxy_mode
from relay_frontend.pytorch.nodes import name_of

_MODES = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def _by_pytorch(
    x: Tensor,
    states: list[Tensor],
    weights: list[Tensor],
    lengths: Tensor | None,
    mode: str,
    has_biases: bool,
    layers: int,
    bidirectional: bool,
) -> list[Tensor]:
    """The output and the last states, for (steps, batch, features). `lengths` must not rise."""
    first = states if mode == "lstm" else states[0]
    rest = first, weights, has_biases, layers, 0.0, False, bidirectional
    if lengths is None:
        return [result.contiguous() for result in getattr(torch, mode)(x, *rest, False)]
    packed = pack_padded_sequence(x, lengths.cpu())
    data, *last = getattr(torch, mode)(packed.data, packed.batch_sizes, *rest)
    output, _ = pad_packed_sequence(packed._replace(data=data), total_length=len(x))
    return [output, *last]


recurrent = custom_op("topi_ext::recurrent", _by_pytorch, mutates_args=())


@recurrent.register_fake
def _(x: Tensor, states: list[Tensor], *rest: Any) -> list[Tensor]:
    bidirectional = rest[-1]
    output = x.new_empty(*x.shape[:2], states[0].shape[-1] * (1 + bidirectional))
    return [output, *(x.new_empty(state.shape) for state in states)]


@custom_op("topi_ext::packed_lengths", mutates_args=())
def packed_lengths(lengths: Tensor, steps: int) -> Tensor:
    """`lengths`, if they are fit for packing."""
    pack_padded_sequence(torch.empty(steps, len(lengths), 1), lengths.cpu())
    return lengths.clone()


@packed_lengths.register_fake
def _(lengths: Tensor, steps: int) -> Tensor:
    return lengths.new_empty(lengths.shape)


class _Packing(NamedTuple):
    batch_sizes: Tensor  # by which PyTorch knows it
    lengths: Tensor
    steps: int
    places: Tensor  # of its rows, among all steps of all sequences

    def packed(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.places)

    def unpacked(self, data: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """(steps, batch, ...), and which of those exist. The others repeat an earlier one."""
        exists = _within(self.lengths, steps)
        rows = exists.flatten().cumsum(0) - 1
        return data.index_select(0, rows).unflatten(0, exists.shape), exists


class WholeRecurrentLayers(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._packings: list[_Packing] = []

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling() or kwargs or not get_proxy_mode():
            return func(*args, **(kwargs or {}))
        name = name_of(func)
        if isinstance(func, OpOverload) and func.namespace != "aten":
            return func(*args)
        if name in _MODES and _is_packed(args):
            return self._on_packed(name, *args)
        if name == "_pack_padded_sequence":
            return self._pack(*args)
        if name == "_pad_packed_sequence":
            return self._pad(*args)
        if name in ("__getitem__", "select") and all(type(i) is int and not i for i in args[1:]):
            for packing in (p for p in self._packings if p.batch_sizes is args[0]):
                return packing.lengths.shape[0]  # every sequence has a first step
        return in_one_call(func, args, {})(*args)

    def _pack(self, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
        x = x.transpose(0, 1) if batch_first else x
        steps, batch = x.shape[:2]
        check(lengths.shape[0] == batch, lambda: "there must be a length for each sequence")
        lengths = packed_lengths(lengths, steps).to(x.device)
        exists = _within(lengths, steps)
        counts = exists.sum(1)
        batch_sizes = counts[counts > 0].cpu()
        check(batch_sizes.shape[0] <= steps)
        packing = _Packing(batch_sizes, lengths, steps, exists.flatten().nonzero()[:, 0])
        self._packings.append(packing)
        return packing.packed(x), batch_sizes

    def _pad(
        self, data: Tensor, batch_sizes: Tensor, batch_first: bool, value: float, steps: int
    ) -> tuple[Tensor, Tensor]:
        packing = self._packing_of(batch_sizes, "pad_packed_sequence")
        x, exists = packing.unpacked(data, steps)
        x = x.masked_fill(~exists[(..., *[None] * (x.dim() - 2))], value)
        return x.transpose(0, 1) if batch_first else x, packing.lengths.cpu().clone()

    def _on_packed(self, mode: str, data: Tensor, batch_sizes: Tensor, *rest: Any) -> Any:
        packing = self._packing_of(batch_sizes, mode)
        x, _ = packing.unpacked(data, packing.steps)
        output, *last = _layers(mode, x, packing.lengths, *rest)
        return packing.packed(output), *last

    def _packing_of(self, batch_sizes: Tensor, reader: str) -> _Packing:
        for packing in self._packings:
            if packing.batch_sizes is batch_sizes:
                return packing
        raise ValueError(
            f"{reader} is given a PackedSequence that the model did not make; give the model a "
            "padded tensor and its lengths, and call pack_padded_sequence inside it"
        )


def in_one_call(func: Any, args: Any, kwargs: Any) -> Any:
    """`func`, or an equal that runs no step if it is a recurrent layer on a padded tensor."""
    is_foreign = isinstance(func, OpOverload) and func.namespace != "aten"
    if name_of(func) not in _MODES or is_foreign or kwargs or _is_packed(args):
        return func
    return functools.partial(_on_padded, name_of(func))


def recurrent_flops(x: Any, _states: Any, weights: Any, *_: Any, **__: Any) -> Any:
    """From the shapes of the arguments of `recurrent`."""
    return 2 * x[0] * x[1] * sum(math.prod(shape) for shape in weights if len(shape) == 2)


def _is_packed(args: Any) -> bool:
    return isinstance(args[3], list | tuple)  # the weights, which `batch_sizes` moves along


def _within(lengths: Tensor, steps: int) -> Tensor:
    return torch.arange(steps, device=lengths.device)[:, None] < lengths


def _on_padded(mode: str, x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *options, batch_first = rest
    output, *last = _layers(mode, x.transpose(0, 1) if batch_first else x, None, *options)
    return output.transpose(0, 1) if batch_first else output, *last


def _layers(
    mode: str,
    x: Tensor,
    lengths: Tensor | None,
    first: Any,
    weights: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> list[Tensor]:
    if train and dropout and layers > 1:
        raise ValueError(f"the dropout of its {mode} is in training mode; call .eval() first")
    states = list(first) if mode == "lstm" else [first]
    options = mode, has_biases, layers, bidirectional
    if not torch.is_autocast_enabled(x.device.type):
        return list(recurrent(x, states, list(weights), lengths, *options))
    dtypes = _dtypes_under_autocast(x, states, weights, lengths is not None, options)
    x, *states = (tensor.to(weights[0].dtype) for tensor in (x, *states))
    results = recurrent(x, states, list(weights), lengths, *options)
    return [result.to(dtype) for result, dtype in zip(results, dtypes, strict=True)]


def _dtypes_under_autocast(
    x: Tensor, states: list[Tensor], weights: list[Tensor], is_packed: bool, options: Any
) -> list[torch.dtype]:
    """They differ with the kernel that PyTorch picks, so only a real step shows them."""
    tensors = [x, *states, *weights]
    shapes = [(1, 1, weights[0].shape[1]), *((s.shape[0], 1, s.shape[2]) for s in states)]
    shapes += [weight.shape for weight in weights]
    kinds = [{"dtype": tensor.dtype, "device": tensor.device} for tensor in tensors]
    with eagerly(), torch.backends.mkldnn.flags(True, allow_tf32=None):  # export turns it off
        step, *rest = (torch.zeros(shape, **kind) for shape, kind in zip(shapes, kinds))
        lengths = torch.ones(1, dtype=torch.int64) if is_packed else None
        try:
            results = _by_pytorch(step, rest[: len(states)], rest[len(states) :], lengths, *options)
        except RuntimeError:  # oneDNN has no 16-bit LSTM for this CPU
            return [torch.get_autocast_dtype(step.device.type)] * (1 + len(states))
        return [result.dtype for result in results]
