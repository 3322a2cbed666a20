"""A seeded few of PyTorch's own samples for each operator and dtype."""

import functools
import itertools
import math
import random
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from relay_frontend.pytorch.dtypes import dtype_name

# How many samples of each kind, at a depth of 1. "special" has NaN and infinities among float32,
# "mixed" has integers first and floats after them, and "corners" is every pair of `_CORNERS`.
KINDS = {
    "float32": 4,
    "special": 2,
    "int64": 2,
    "bool": 1,
    "mixed": 1,
    "float64": 1,
    "uint8": 1,
    "int32": 1,
    "corners": 2,
}
_CORNERS = (
    torch.tensor([math.nan, math.inf, -math.inf, 0, -0.0, 1, -1, 0.5, -0.5, 2, -2.5, 3]),
    torch.tensor([1 - 2**31, -33, -7, -2, -1, 1, 2, 3, 31, 32, 2**31 - 1], dtype=torch.int32),
)
_MOST_CANDIDATES = 400
_MOST_ELEMENTS = 100_000


@dataclass(frozen=True)
class Sample:
    """One call. It is a function of `tensors`, and its other arguments are constants."""

    operator: str
    label: str
    function: Any
    arguments: Any  # (args, kwargs)

    @property
    def tensors(self):
        return [leaf for leaf in pytree.tree_leaves(self.arguments) if torch.is_tensor(leaf)]

    def __call__(self, tensors):
        remaining = iter(tensors)
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(remaining), self.arguments)
        return list(map(_real, pytree.tree_leaves(self.function(*args, **kwargs))))

    def __str__(self):
        def short(tensor):
            return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"

        args, kwargs = pytree.tree_map_only(torch.Tensor, short, self.arguments)
        listed = [*map(str, args), *(f"{name}={value}" for name, value in kwargs.items())]
        return f"{self.label}: {', '.join(listed)}".replace("'", "")


def _real(result):
    """As a model must return it."""
    is_complex = torch.is_tensor(result) and result.is_complex()
    return torch.view_as_real(result.resolve_conj()) if is_complex else result


@functools.cache
def operators():
    """By name. Importing them takes seconds, and freezes `torch.backends`' flags."""
    flags = torch.backends.__dict__["m"].__dict__
    allowed = flags["__allow_nonbracketed_mutation_flag"]
    from torch.testing._internal.common_methods_invocations import op_db

    flags["__allow_nonbracketed_mutation_flag"] = allowed
    return {".".join(filter(None, (op.name, op.variant_test_name))): op for op in op_db}


def samples_of(name, depth=1, seed=0, kinds=KINDS):
    """Samples that PyTorch itself runs, each with the tensors that it gives."""
    found = []
    for kind, count in kinds.items():
        chance = random.Random(f"{seed} {name} {kind}")
        torch.manual_seed(chance.getrandbits(32))
        candidates = _varied(_candidates(name, kind), chance)
        answered = ((sample, _answer(sample)) for sample in candidates)
        found += itertools.islice((pair for pair in answered if pair[1]), count * depth)
    return found


def _candidates(name, kind):
    op = operators()[name]
    if kind == "corners":
        yield from _corners(name, op)
        return
    if kind == "special" and name.startswith("linalg.eig"):
        return  # given a NaN, LAPACK corrupts the heap
    dtype = torch.float32 if kind in ("special", "mixed") else getattr(torch, kind)
    if not op.supports_dtype(dtype, "cpu"):
        return
    made = op.sample_inputs_func(op, "cpu", dtype, False)
    for number, given in enumerate(itertools.islice(made, _MOST_CANDIDATES)):
        sample = Sample(name, f"{kind} {number}", op.op, ((given.input, *given.args), given.kwargs))
        floats = [tensor for tensor in sample.tensors if tensor.is_floating_point()]
        needed = {"special": 1, "mixed": 2}.get(kind, 0)
        if all(map(_is_ordinary, sample.tensors)) and sum(t.numel() > 0 for t in floats) >= needed:
            yield sample


def _corners(name, op):
    for number, values in enumerate(_CORNERS):
        arguments = {"UnaryUfuncInfo": (values,), "BinaryUfuncInfo": (values[:, None], values)}
        if (args := arguments.get(type(op).__name__)) and op.supports_dtype(values.dtype, "cpu"):
            kwargs, _ = op.sample_kwargs("cpu", values.dtype, values)
            yield Sample(name, f"corners {number}", op.op, (args, kwargs))


def _is_ordinary(tensor):
    try:
        dtype_name(tensor.dtype, "a sample")
    except ValueError:
        return False
    return tensor.layout == torch.strided and tensor.numel() <= _MOST_ELEMENTS


def _varied(samples, chance):
    """In a random order that takes every way of calling the operator before it repeats one."""

    def manner(leaf):
        if torch.is_tensor(leaf):
            return min(leaf.numel(), 2)
        return type(leaf) if type(leaf) in (int, float) else str(leaf)

    by_manner, samples = defaultdict(list), list(samples)
    for sample in chance.sample(samples, len(samples)):
        by_manner[str(pytree.tree_map(manner, sample.arguments))].append(sample)
    for sample in itertools.chain(*itertools.zip_longest(*by_manner.values())):
        if sample is not None:
            yield _with_own_tensors(sample)


def _with_own_tensors(sample):
    kind, positions = sample.label.split()[0], itertools.count()

    def own(tensor):
        tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
        if kind == "mixed" and tensor.is_floating_point() and next(positions) == 0:
            return tensor.long()
        if kind == "special" and tensor.is_floating_point() and tensor.numel():
            values = torch.tensor([math.nan, math.inf, -math.inf, 0.0])[torch.randperm(4)]
            places = torch.randperm(tensor.numel())[: min(4, -(-tensor.numel() // 3))]
            tensor.view(-1)[places] = values[: len(places)].to(tensor.dtype)
        return tensor

    arguments = pytree.tree_map_only(torch.Tensor, own, sample.arguments)
    return Sample(sample.operator, sample.label, sample.function, arguments)


def _answer(sample):
    """What PyTorch gives, or None if it raises or gives anything but dense tensors."""
    try:
        with torch.no_grad():
            results = sample([tensor.clone() for tensor in sample.tensors])
    except Exception:  # most often, PyTorch has no kernel for mixed dtypes
        return None
    is_dense = all(torch.is_tensor(r) and r.layout == torch.strided for r in results)
    return results if is_dense else None
