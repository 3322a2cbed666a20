"""What kernels report of bad data, raised by the host. It needs no compiler."""

from collections.abc import Callable, Sequence
from typing import Any


def without_statuses(
    results: Sequence[Any],
    messages: Sequence[str],
    fetch: Callable[[Any], Any] = lambda array: array,
) -> list[Any]:
    """`results` end in a status for each message. Raises for the first that holds a fault."""
    count = len(results) - len(messages)
    for message, status in zip(messages, results[count:], strict=True):
        if tuple(status.shape) != (2,):
            raise ValueError(f"the model lists {len(messages)} faults, but its code has fewer")
        position, value = fetch(status).tolist()
        if position >= 0:
            raise ValueError(
                message.replace("{position}", str(position)).replace("{value}", str(value))
            )
    return list(results[:count])
