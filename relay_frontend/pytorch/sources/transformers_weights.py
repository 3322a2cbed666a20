"""A checkpoint loaded through transformers, which renames weights and leaves out tied ones."""

import contextlib
import copy
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from relay_frontend.pytorch.sources.checkpoints.heads import report_classes
from relay_frontend.pytorch.sources.checkpoints.unwrapping import State
from relay_frontend.pytorch.sources.weights import Checkpoint, fitting

Labels = tuple[str, ...] | None


def with_checkpoint(kind: Any, config: Any, named: Path) -> tuple[Any, Labels]:
    """The model, and the names of its classes if the checkpoint changes them: () if unknown."""
    checkpoint = Checkpoint(named)
    with torch.device("meta"):
        state = checkpoint.state_for(kind(copy.deepcopy(config)))
    module, report = _loaded(kind, config, state, named)
    labels: Labels = None
    for classes in _numbers_of_classes(config.num_labels, report["mismatched_keys"]):
        other = copy.deepcopy(config)
        other.num_labels = classes
        resized, its_report = _loaded(kind, other, state, named)
        if not its_report["mismatched_keys"]:
            report_classes(named, f"{classes}, not {config.num_labels}")
            module, report = resized, its_report
            labels = ()
            break
    with fitting(named):
        if faults := [f"{what}: {sorted(keys)}" for what, keys in report.items() if keys]:
            raise ValueError("; ".join(faults))
    return module, _names_beside(checkpoint.path, module.config.num_labels) or labels


def _loaded(kind: Any, config: Any, state: State, named: Path) -> tuple[Any, dict[str, Any]]:
    with fitting(named), _quietly():
        module, report = kind.from_pretrained(
            None,
            config=config,
            state_dict=dict(state),
            dtype=torch.float32,
            ignore_mismatched_sizes=True,  # so that the report names them
            output_loading_info=True,
        )
    return module, report


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """It would print that it has made up the weights that do not fit, which we never keep."""
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)


def _numbers_of_classes(built: int, mismatches: Any) -> list[int]:
    """A layer has an output for each class, and a detector's may have one for the background."""
    extra_and_size = {
        (ours[0] - built, theirs[0]) for _, theirs, ours in mismatches if theirs and ours
    }
    return sorted({size - extra for extra, size in extra_and_size if extra in (0, 1)} - {0})


def _names_beside(path: Path, classes: int) -> Labels:
    """From the configuration that `save_pretrained` writes with the weights."""
    if not (path.is_dir() or path.name.startswith(("model.", "pytorch_model."))):
        return None
    folder = path if path.is_dir() else path.parent
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        names = json.loads((folder / "config.json").read_bytes())["id2label"]
        if len(names) == classes:
            return tuple(str(names[str(index)]) for index in range(classes))
    return None
