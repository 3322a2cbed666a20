import math

import pytest

from relay_frontend.accuracy.widening import widened
from relay_frontend.graph.ir import LayerArithmetic
from relay_frontend.precision.ceilings import CEILINGS

ROWS = [
    LayerArithmetic("a", "int8", "int8", CEILINGS["int8"]),
    LayerArithmetic("b", "int8", "int8", CEILINGS["int8"]),
    LayerArithmetic("c", "int8", "int16", 1e-4),
    LayerArithmetic("d", "int8", "float32", 0),
]


@pytest.mark.parametrize(
    ("sensitivities", "share", "ceilings"),
    [
        (dict(a=1, b=3, c=1), 0.5, dict(b="bfloat16")),
        (dict(a=1, b=3, c=1), 0.2, dict(a="bfloat16", b="bfloat16")),
        (dict(a=1, b=100, c=1), 0.05, dict(b="float32")),
        (dict(a=1, b=1, c=1e4), 0.5, dict(c="float32")),
        (dict(a=math.inf, b=1, c=1), 0.5, dict(a="bfloat16")),
        (dict(a=0, b=0, c=0), 0.5, dict(a="bfloat16", b="bfloat16", c="float32")),
        ({}, 0, dict(a="float32", b="float32", c="float32")),
    ],
)
def test_the_most_sensitive_go_first_a_step_at_a_time(sensitivities, share, ceilings):
    assert widened(ROWS, sensitivities, share) == ceilings
