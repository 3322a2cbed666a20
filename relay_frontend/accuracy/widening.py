"""Which layers to widen next, from how much each one's rounding moves the outputs."""

import math
from collections.abc import Mapping, Sequence

from relay_frontend.graph.ir import LayerArithmetic
from relay_frontend.precision.ceilings import CEILINGS

_STEPS = ("bfloat16", "float32")
# For each rebuild, the share of the limit that it aims at: each miss shows that the estimates are
# too hopeful. The last widens every layer.
AIMS = (0.95, 0.85, 0.7, 0.5, 0.25, 0.0)


def widened(
    rows: Sequence[LayerArithmetic], sensitivities: Mapping[str, float], share: float
) -> dict[str, str]:
    """New ceilings for the fewest layers that should leave that `share` of the error.

    A layer's part of the error is its sensitivity times its own, and parts add as squares do.
    """
    errors = {row.layer: row.error for row in rows if row.error}
    if share == 0:
        return dict.fromkeys(errors, "float32")

    def energy(name: str) -> float:
        return (sensitivities.get(name, 0) * errors[name]) ** 2 if errors[name] else 0

    total = sum(map(energy, errors))
    if not 0 < total < math.inf:  # those that break the outputs, or else all, since none stands out
        return {name: _wider(errors[name]) for name in errors if energy(name) == total}
    ceilings = {}
    while sum(map(energy, errors)) > share**2 * total:
        name = max(errors, key=energy)
        ceilings[name] = _wider(errors[name])
        errors[name] = CEILINGS[ceilings[name]]
    return ceilings


def _wider(error: float) -> str:
    return next(step for step in _STEPS if CEILINGS[step] < error)
