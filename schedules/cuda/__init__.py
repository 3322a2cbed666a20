"""Schedules for NVIDIA GPUs."""

from collections.abc import Sequence

import tvm
from tvm import tirx
from tvm.target import Target

from schedules.borders import write_inside
from schedules.contraction import as_product
from schedules.cuda import elementwise, merging, product, reduction, sequential
from schedules.cuda.arithmetic import keep_arithmetic
from schedules.cuda.gpu import Gpu
from schedules.cuda.names import name_as_identifiers
from schedules.cuda.probing import probes as probes
from schedules.cuda.tile import Tile
from schedules.kernel import Rule
from schedules.knobs import Knobs
from schedules.products import Product
from schedules.shielding import shield_names
from schedules.wrapping import wrap_signed

# In order: the first that does not decline takes the nest.
RULES: dict[str, Rule] = {
    "inside": write_inside,
    "product": product.in_tiles,
    "scatter": sequential.scatter,
    "scan": sequential.scan,
    "compaction": sequential.compaction,
    "greedy": sequential.greedy,
    "sort": merging.sort,
    "contraction": as_product,
    "teams": reduction.by_teams,
    "warps": reduction.by_warps,
    "transpose": elementwise.in_squares,
    "planes": elementwise.in_planes,
    "elements": elementwise.one_by_one,
}


def panel_width(product: Product, target: Target, knobs: Knobs) -> int:
    return Tile.choose(product, Gpu.of(target), knobs).columns


def winograd_tiles(direct: Product, target: Target) -> tuple[int | None, list[int]]:
    return None, []


def cache_bytes(target: Target) -> tuple[int, int] | None:
    return None


def lowering_passes() -> Sequence[tvm.transform.Pass]:
    """Unrolling is left to nvcc. 64-bit indices would cost a GPU twice the registers."""
    return [
        name_as_identifiers,
        wrap_signed,
        keep_arithmetic,
        shield_names,
        tirx.transform.FlattenBuffer(),
        tirx.transform.VectorizeLoop(),
        tirx.transform.NarrowDataType(32),
        tirx.transform.VerifyMemory(),
    ]
