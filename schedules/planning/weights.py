"""A workload declared over a packed weight, so that its kernel need not reorder it at each run."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tvm import te

from schedules.backends import backend_of
from schedules.kernel.knobs import Knobs
from schedules.patterns.product import PanelFormat, Product
from schedules.planning import algorithms
from schedules.planning.options import BuildOptions
from schedules.planning.plans import Packing
from schedules.planning.workload import Declared, Workload
from topi_ext.language.implementations import (
    Implementation,
    Offer,
    choosing,
    noting_offers,
    plainly,
)
from topi_ext.language.sizes import shape_of
from topi_ext.language.stage import Role, key_of, note, role_of, stages_of
from topi_ext.nn.convolution import Convolution, weight_axes
from topi_ext.nn.packing import pack_weight, prepare_matrix
from topi_ext.tensor.movement import inverse, is_permutation, view
from topi_ext.tensor.panels import unpack_panels


class _Weight(NamedTuple):
    """A constant operand that one step reads, with its axes in that step's order."""

    position: int
    axes: tuple[int, ...]


def declare_packed(
    workload: Workload, options: BuildOptions, knobs: Knobs
) -> tuple[Declared, Packing | None]:
    with noting_offers() as offers:
        declared = workload.declare()
    products = Product.all_under(declared.outputs)
    if len(products) == 1 and (weight := _weight_behind(products[0].matrix, workload, declared)):
        (product,) = products
        offer = _offer_of(product, weight, offers, declared)
        way = offer and algorithms.choose(offer, product, options, knobs)
        if offer and way and way.preparation:
            return _as_prepared_panels(workload, weight, offer, way, options, knobs)
        return _as_panels(workload, weight, product, options, knobs)
    if weight := _reordered_weight(workload, declared):
        packing = Packing(weight.position, dict(axes=weight.axes))
        return _unpacking(workload, packing, lambda packed: packed), packing
    return declared, None


def _as_panels(
    workload: Workload, weight: _Weight, product: Product, options: BuildOptions, knobs: Knobs
) -> tuple[Declared, Packing]:
    wanted = _format_for(product, options, knobs.within("product"))
    packing = _packing(weight, product, wanted)
    unpack = functools.partial(_matrix, product.matrix, len(product.batch), wanted)
    return _unpacking(workload, packing, unpack), packing


def _as_prepared_panels(
    workload: Workload,
    weight: _Weight,
    offer: Offer[Convolution],
    way: Implementation[Convolution],
    options: BuildOptions,
    knobs: Knobs,
) -> tuple[Declared, Packing]:
    """The layer by an implementation that never reads the plain weight."""

    def by_its_way(layer: Convolution, matrix: te.Tensor) -> te.Tensor:
        return way.declare(dataclasses.replace(layer, matrix=matrix))

    prepared = prepare_matrix(offer.layer.matrix, **way.preparation)
    trial = by_its_way(offer.layer, prepared)
    product = Product.all_under([trial])[-1]
    wanted = _format_for(product, options, knobs.within("winograd"))
    packing = _packing(weight, product, wanted, **way.preparation)
    weight_tensor = _operand_under(offer.layer.matrix)  # each operand has a name of its own
    panels = _placeholder(weight_tensor, packing)

    def choose(other: Offer[Convolution]) -> te.Tensor:
        is_that_weight = _operand_under(other.layer.matrix).op.name == weight_tensor.op.name
        if not is_that_weight or way not in other.implementations:
            return plainly(other)
        return by_its_way(other.layer, _matrix(prepared, len(product.batch), wanted, panels))

    with choosing(choose):
        declared = workload.declare()
    declared.operands[weight.position] = panels
    return declared, packing


def _unpacking(
    workload: Workload, packing: Packing, unpack: Callable[[te.Tensor], te.Tensor]
) -> Declared:
    """The declaration that takes the packed weight. `unpack` gives its axes in packing's order."""
    packed: list[te.Tensor] = []

    def substitute(position: int, operand: te.Tensor) -> te.Tensor:
        if position != packing.operand:
            return operand
        packed.append(_placeholder(operand, packing))
        return view(unpack(packed[0]), inverse(packing.options["axes"]))

    declared = workload.declare(substitute)
    declared.operands[packing.operand] = packed[0]
    return declared


def _format_for(product: Product, options: BuildOptions, knobs: Knobs) -> PanelFormat:
    return backend_of(options.target).panel_format(product, options.target, knobs)


def _packing(weight: _Weight, product: Product, wanted: PanelFormat, **preparation: Any) -> Packing:
    layout = dict(wanted._asdict(), batch_axes=len(product.batch), groups=product.groups)
    return Packing(weight.position, dict(axes=weight.axes, **preparation, **layout))


def _placeholder(weight: te.Tensor, packing: Packing) -> te.Tensor:
    return te.placeholder(pack_weight(weight, **packing.options).shape, weight.dtype, "packed")


def _matrix(like: te.Tensor, batch_axes: int, held: PanelFormat, panels: te.Tensor) -> te.Tensor:
    return unpack_panels(panels, shape_of(like), batch_axes, held.terms)


def _offer_of(
    product: Product, weight: _Weight, offers: Sequence[Offer[Convolution]], declared: Declared
) -> Offer[Convolution] | None:
    """That of the layer whose matrix this is, if nothing else reads it or the weight behind it.

    The weight must lie as PyTorch's do: the graph judges no other fit for Winograd or unfit.
    """
    keys = {key_of(product.matrix), key_of(_operand_under(product.matrix))}
    stages = (stage for stage in stages_of(declared.outputs) if key_of(stage) not in keys)
    readers = [stage for stage in stages if keys & set(map(key_of, stage.op.input_tensors))]
    if len(readers) > 1 or weight.axes != weight_axes(len(weight.axes)):
        return None
    return next((o for o in offers if key_of(o.layer.matrix) == key_of(product.matrix)), None)


def _reordered_weight(workload: Workload, declared: Declared) -> _Weight | None:
    """A weight that the kernel would copy into another order at each run, as depthwise ones."""
    tables = (stage for stage in stages_of(declared.outputs) if role_of(stage) == Role.TABLE)
    views = (v for table in tables for v in table.op.input_tensors if is_permutation(v))
    return next(filter(None, (_weight_behind(v, workload, declared) for v in views)), None)


def _weight_behind(tensor: te.Tensor, workload: Workload, declared: Declared) -> _Weight | None:
    keys = [key_of(operand) for operand in declared.operands]
    key = key_of(_operand_under(tensor))
    if key not in keys:
        return None
    position = keys.index(key)
    uses = sum(step.inputs.count(position) for step in workload.steps)
    if not workload.operands[position].is_constant or uses != 1:
        return None
    is_view = is_permutation(tensor)
    return _Weight(position, tuple(note(tensor, "axes") if is_view else range(tensor.ndim)))


def _operand_under(tensor: te.Tensor) -> te.Tensor:
    return tensor.op.input_tensors[0] if is_permutation(tensor) else tensor
