"""Whole random networks, which put operators, layouts and sizes together as no list would."""

import platform

import pytest

from tests.helpers import kernels_of
from tests.random_networks.judging import check
from tests.random_networks.network import Network

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def checked(seed, target="llvm"):
    network = Network(seed)
    print(network)  # shown when it fails
    model, refusals = check(network, target)
    assert not refusals
    return model


# `python -m tests.random_networks` runs any others.
@pytest.mark.parametrize("seed", [0, 2, 4, 6, 7, 13, 14])
def test_a_random_network_matches_pytorch(seed):
    checked(seed)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the passes' choices follow the CPU")
@pytest.mark.parametrize(
    ("seed", "kernel"),
    [(12, "+pad"), (20, "reshape"), (27, "mul+conv2d")],
    ids=["into padding", "into a joined buffer", "in strips"],
)
def test_random_networks_reach_the_passes_that_place_memory(seed, kernel):
    model = checked(seed, "llvm -mcpu=nehalem -num-cores=1")
    assert any(kernel in name for name in kernels_of(model))


@pytest.mark.usefixtures("cheap_transforms")
def test_random_networks_bring_uneven_inputs_to_winograd():
    assert any("winograd" in name for name in kernels_of(checked(461)))


def test_a_seed_gives_one_network():
    assert str(Network(3)) == str(Network(3))
