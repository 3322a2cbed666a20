"""Refusing a model whose results depend on its earlier calls.

A call that changes a Python object may fill a cache, keep a record or keep state. Only state makes
a later call compute something else, so a trace of several calls tells them apart.
"""

import functools
from typing import Any

import torch

from relay_frontend.pytorch.capture.checks.fingerprints import Fingerprints
from relay_frontend.pytorch.capture.checks.later_calls import later_results, results_of_rare_draws
from relay_frontend.pytorch.capture.exporting import export
from relay_frontend.pytorch.capture.objects.holders import holders_of
from relay_frontend.pytorch.capture.objects.preserving import Snapshot
from relay_frontend.pytorch.internals import pytree

_CALLS = 3  # the first, the second, and one that stands for all later ones, on each of their paths


def refuse_state(module: torch.nn.Module, args: Any, kwargs: Any, changed: list[str]) -> None:
    """`changed` names what the first call of `module` changes."""
    calls = [pytree.tree_map_only(torch.Tensor, _blank, (args, kwargs)) for _ in range(_CALLS)]
    repeated = _Repeated(module)
    try:
        program = export(repeated, (calls,), {}).program
    except Exception as error:  # the user's code runs here, and may raise anything
        raise ValueError(_refusal(changed)) from error
    fingerprints = Fingerprints()
    per_call = len(pytree.tree_leaves((args, kwargs)))

    def results_of(call: int) -> list[Any]:
        labels = [(other - call, leaf) for other in range(_CALLS) for leaf in range(per_call)]
        prints = fingerprints.of_results(program, labels, {})
        results: list[Any] = pytree.tree_unflatten(prints, program.call_spec.out_spec)
        return results[call : call + 1] if call < _CALLS - 1 else results[call:]

    (first,) = results_of(0)
    if any(result != first for call in range(1, _CALLS) for result in results_of(call)):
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
            later = functools.partial(run, calls[2])
            results += results_of_rare_draws(later, changes)
            results += later_results(later, after_first.holders, changes)
            after_first.restore()  # or export would list each entry of the long histories
        return results
