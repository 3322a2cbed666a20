"""A race is run only for a build that is right."""

import torch

from benchmarks import race
from tests.helpers import Applying


def test_a_small_difference_of_large_terms_is_judged_by_those_terms(capsys):
    module = Applying(lambda x: x[0] - x[1]).eval()
    x = torch.linspace(500, 600, 1000)
    gaps = torch.linspace(1e-3, 2e-3, 1000)
    gaps[0] = 500
    args = (torch.stack([x, x - gaps]),)
    expected = module(*args)
    rounded, wrong = ([(expected + error).numpy()] for error in (6e-5, 0.5))

    assert race.is_right(rounded, expected, (module, args))
    assert "WRONG" not in capsys.readouterr().out
    assert not race.is_right(rounded, expected)
    assert not race.is_right(wrong, expected, (module, args))
    assert "WRONG" in capsys.readouterr().out
