"""Refusing a model whose results depend on its earlier calls.

A call that changes a Python object may fill a cache, keep a record or keep state. Only state makes
a later call compute something else, so a trace of several calls tells them apart.
"""

from typing import Any, NoReturn

import torch

from .exporting import export
from .fingerprints import Fingerprints
from .holders import holders_of
from .internals import pytree
from .preserving import ABSENT, Change, Snapshot

_CALLS = 3  # the first, the second, and one that stands for all later ones
_LONG_HISTORY = 2**16  # entries, in a list that every call adds to


def refuse_state(module: torch.nn.Module, args: Any, kwargs: Any, changed: list[str]) -> None:
    """`changed` names what the first call of `module` changes."""
    calls = [pytree.tree_map_only(torch.Tensor, _blank, (args, kwargs)) for _ in range(_CALLS)]
    repeated = _Repeated(module)
    try:
        program = export(repeated, (calls,), {}).program
    except Exception as error:  # the user's code runs here, and may raise anything
        raise ValueError(_refusal(changed)) from error
    fingerprints, per_call = Fingerprints(), len(pytree.tree_leaves((args, kwargs)))

    def results_of(call: int) -> Any:
        labels = [(other - call, leaf) for other in range(_CALLS) for leaf in range(per_call)]
        prints = fingerprints.of_results(program, labels, {})
        return pytree.tree_unflatten(prints, program.call_spec.out_spec)[call : call + 1]

    first = results_of(0)
    if any(results_of(call) not in (first, []) for call in range(1, _CALLS)):
        raise ValueError(_refusal(changed))


def _blank(example: torch.Tensor) -> torch.Tensor:
    return example.new_empty(example.shape)


def _refusal(changed: list[str]) -> str:
    return (
        f"the model changes {', '.join(dict.fromkeys(changed))} and its next calls depend on that, "
        "but a compiled model keeps no state; pass the state in and return it instead"
    )


class _Repeated(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, calls: list[Any]) -> list[Any]:
        def run(call: Any) -> list[Any]:
            leaves: list[Any] = pytree.tree_leaves(self.model(*call[0], **call[1]))
            return leaves

        results = [run(calls[0])]
        after_first = Snapshot(holders_of([self.model]))
        results.append(run(calls[1]))
        if changes := after_first.changes():
            _age(changes)
            results.append(run(calls[2]))
        return results


def _age(changes: list[Change]) -> None:
    """Make what keeps changing look as it may after any number of calls."""
    for holder in {change.holder for change in changes}:
        contents = holder.read()
        for change in (change for change in changes if change.holder is holder):
            if change.old is ABSENT and holder.is_sequence:
                contents |= dict.fromkeys(range(change.key, _LONG_HISTORY), _Unknown())
            elif change.old is not ABSENT and not isinstance(change.old, bytes):
                contents[change.key] = _Unknown()
        holder.write(contents)


class _Unknown:
    """A value that can be counted on, printed and stored, but not used."""

    def _same(self, *_: Any) -> "_Unknown":
        return self

    def _refuse(self, *_: Any) -> NoReturn:
        raise ValueError("a later call reads it")

    def __format__(self, _: str) -> str:
        return "?"

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _same
    __bool__ = __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __mod__ = _refuse
