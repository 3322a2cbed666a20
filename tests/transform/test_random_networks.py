"""Whole random networks, which put operators, layouts and sizes together as no list would."""

import pytest

from tests.random_networks import Network, check

# Each seed here compiles for all its sizes. `python -m tests.random_networks` runs any others.
SEEDS = [*range(8), *range(9, 12), 38, 135]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_network_matches_pytorch(seed):
    network = Network(seed)
    print(network)  # shown when it fails
    check(network)


def test_a_seed_gives_one_network():
    assert str(Network(3)) == str(Network(3))
