"""Where in a checkpoint a model's weights are. The model's own names and shapes tell."""

import collections
import logging
import shlex
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from relay_frontend.pytorch.sources.checkpoints.unpickling import Unread

State = Mapping[str, Any]

# The attributes under which DDP, `torch.compile`, FSDP and checkpointing keep what they wrap.
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_MOST_CHOICES = 6
_LONGEST_LIST = 200  # characters


@dataclass(frozen=True)
class _Place:
    """The `names` that begin with `prefix`, in the dict that `keys` lead to."""

    keys: tuple[str, ...]
    holder: Mapping[Any, Any]
    prefix: tuple[str, ...]
    names: tuple[str, ...]

    def __str__(self) -> str:
        return ".".join((*self.keys, *self.prefix))


class _Names:
    """A model's, for those of a checkpoint. Either may have wrappers that the other lacks."""

    def __init__(self, own: State) -> None:
        self._own = own
        self._by_bare_name = {_bare(name): name for name in own}

    def of(self, name: str) -> str:
        return name if name in self._own else self._by_bare_name.get(_bare(name), _bare(name))

    def counts(self, name: str) -> bool:
        """A norm's count of batches does not, since averaged weights may lack it."""
        return name in self._own and not name.endswith("num_batches_tracked")


def state_in(contents: Any, own: State, path: Path, choice: str | None) -> State:
    """The weights for a model whose state dict is `own`, under its names. They may not fit it."""
    names = _Names(own)
    holders = dict(_holders(contents))
    if not any(map(_tensors_in, holders.values())):
        raise ValueError(_why_empty(contents, path))
    places = [place for item in holders.items() for place in _places(*item, names)]
    best = _best(places, names, own)
    if choice is not None:
        within = [place for place in places if f"{place}.".startswith(f"{choice}.")]
        chosen = [place for place in best if str(place) == choice] or _best(within, names, own)
        if not chosen:
            advice = f"; give {_choices(path, best)}" if best else ""
            raise ValueError(f"{path} has no weights for this model under {choice!r}{advice}")
        best = chosen
    if not best:  # so that the model says what it misses
        wholes = [_Place(keys, x, (), tuple(_tensors_in(x))) for keys, x in holders.items()]
        most = max(len(place.names) for place in wholes)
        best = [place for place in wholes if len(place.names) == most]
    first, *others = (_state(place, names, own) for place in best)
    if not all(_are_equal(first, other) for other in others):
        raise ValueError(
            f"{path} holds {len(best)} sets of weights for this model; "
            f"choose with {_choices(path, best)}"
        )
    _report(path, best[0], holders, first)
    return first


def shape_of(value: Any) -> tuple[int, ...] | None:
    is_sized = isinstance(value, Tensor) and not torch.nn.parameter.is_lazy(value)
    return tuple(value.shape) if is_sized else None


def _holders(contents: Any) -> Iterator[tuple[tuple[str, ...], Mapping[Any, Any]]]:
    """Each dict or list that it holds, as a dict, with the keys that lead there."""
    pending: collections.deque[tuple[Any, Any]] = collections.deque([((), contents)])
    seen = set()  # a pickle may hold itself
    while pending:
        keys, value = pending.popleft()
        if isinstance(value, Mapping | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            holder = value if isinstance(value, Mapping) else dict(enumerate(value))
            yield keys, holder
            pending += [((*keys, str(key)), inner) for key, inner in holder.items()]


def _tensors_in(holder: Mapping[Any, Any]) -> list[str]:
    return [key for key, x in holder.items() if isinstance(key, str) and isinstance(x, Tensor)]


def _places(keys: tuple[str, ...], holder: Mapping[Any, Any], names: _Names) -> list[_Place]:
    """One for each prefix after which some name is the model's."""
    under = collections.defaultdict(list)
    for name in (name for name in holder if isinstance(name, str)):
        parts = name.split(".")
        for length in range(len(parts)):
            under[tuple(parts[:length])].append(name)
    places = (_Place(keys, holder, prefix, tuple(found)) for prefix, found in under.items())
    return [place for place in places if _matches(place, names)]


def _renamed(place: _Place, names: _Names) -> dict[str, str]:
    """The checkpoint's names, by the model's. Of two that would be the same, one stays as it is."""
    renamed: dict[str, str] = {}
    for name in sorted(place.names, key=len):
        rest = name.split(".", len(place.prefix))[-1]
        renamed[rest if names.of(rest) in renamed else names.of(rest)] = name
    return renamed


def _matches(place: _Place, names: _Names) -> dict[str, Any]:
    values = {ours: place.holder[theirs] for ours, theirs in _renamed(place, names).items()}
    return {name: x for name, x in values.items() if names.counts(name) and isinstance(x, Tensor)}


def _best(places: list[_Place], names: _Names, own: State) -> list[_Place]:
    """Those with the most of the model's names, and then of its shapes."""

    def score(place: _Place) -> tuple[int, int]:
        found = _matches(place, names)
        return len(found), sum(shape_of(x) == shape_of(own[name]) for name, x in found.items())

    scores = list(map(score, places))
    most = max(scores, default=(0, 0))
    best = [place for place, found in zip(places, scores) if found == most]
    apart = (_without(place, best) for place in best)
    return [place for place in apart if _matches(place, names)]


def _without(place: _Place, others: list[_Place]) -> _Place:
    """A model may hold its own averaged copy, which is no part of its weights."""
    depth = len(place.prefix)
    inner = {
        other.prefix[depth]
        for other in others
        if other.holder is place.holder
        and len(other.prefix) > depth
        and other.prefix[:depth] == place.prefix
    }
    return replace(place, names=tuple(n for n in place.names if n.split(".")[depth] not in inner))


def _state(place: _Place, names: _Names, own: State) -> State:
    """Without an epoch's number or the like, which may stand beside the weights."""
    values = ((ours, place.holder[theirs]) for ours, theirs in _renamed(place, names).items())
    state = collections.OrderedDict(
        (name, x) for name, x in values if isinstance(x, Tensor) or name in own
    )
    # Layers read their versions from it. A file without them is taken to be of today's layers.
    versions = getattr(own, "_metadata", None) if own.keys() <= state.keys() else None
    if isinstance(saved := getattr(place.holder, "_metadata", None), Mapping):
        depth = len(place.prefix)
        layers = ((str(layer).split("."), notes) for layer, notes in saved.items())
        versions = dict(versions or {}) | {
            _bare(".".join(parts[depth:])): notes
            for parts, notes in sorted(layers, key=lambda item: len(item[0]))
            if tuple(parts[:depth]) == place.prefix
        }
    vars(state)["_metadata"] = versions
    return state


def _are_equal(a: State, b: State) -> bool:
    tensors = [name for name, x in a.items() if isinstance(x, Tensor)]
    return a.keys() == b.keys() and all(
        isinstance(b[name], Tensor) and torch.equal(a[name], b[name]) for name in tensors
    )


def _bare(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _choices(path: Path, places: list[_Place]) -> str:
    shown = places[:_MOST_CHOICES]
    return " or ".join(f"--weights {shlex.quote(f'{path}:{place}')}" for place in shown)


def _why_empty(contents: Any, path: Path) -> str:
    values = contents.values() if isinstance(contents, Mapping) else [contents]
    for value in values:
        state = value.state if isinstance(value, Unread) else None
        if isinstance(state, Mapping) and "_parameters" in state:
            return (
                f"{path} holds more than a state dict: a whole {type(value).__name__}, which is "
                "not unpickled; save its state_dict() instead"
            )
    return f"{path} holds no state dict: nothing in it has tensors by name"


def _report(
    path: Path, place: _Place, holders: Mapping[tuple[str, ...], Mapping[Any, Any]], state: State
) -> None:
    steps = [f"took {'.'.join(place.keys)!r}"] if place.keys else []
    if place.prefix:
        steps.append(f"removed the prefix {'.'.join(place.prefix) + '.'!r}")
    depth = len(place.prefix)
    wrappers = {part for name in place.names for part in name.split(".")[depth:]} & _WRAPPERS
    if inner := sorted(wrappers - {part for name in state for part in name.split(".")}):
        steps.append(f"removed {' and '.join(map(repr, inner))} from within names")
    if beside := _beside(place, holders):
        steps.append(f"left out {textwrap.shorten(', '.join(beside), _LONGEST_LIST)}")
    if steps:
        logging.getLogger("topi_ext").info("%s: %s", path, "; ".join(steps))


def _beside(place: _Place, holders: Mapping[tuple[str, ...], Mapping[Any, Any]]) -> list[str]:
    """What else there is, each up to where its name parts from the place's."""
    found = []
    taken = set(place.names)
    for name in (str(name) for name in place.holder if name not in taken):
        parts = name.split(".")
        shared = max(n for n in range(len(parts)) if tuple(parts[:n]) == place.prefix[:n])
        found.append(".".join(parts[: shared + 1]))
    for depth, key in reversed(list(enumerate(place.keys))):
        found += [str(other) for other in holders[place.keys[:depth]] if str(other) != key]
    return [name if name.isprintable() else repr(name) for name in dict.fromkeys(found)]
