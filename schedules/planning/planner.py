"""The graph asks, the schedules answer: the algorithm, packing and knobs of a workload."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tvm import te, tirx
from tvm.ir import Var
from tvm.target import Target

from schedules.backends import backend_of
from schedules.kernel.estimate import typical_sizes
from schedules.kernel.knobs import Knobs, Setting
from schedules.kernel.writer import Kernel
from schedules.patterns.product import Product
from schedules.planning.computation import Computation
from schedules.planning.options import BuildOptions
from schedules.planning.workload import Declared, Step, Workload
from topi_ext.language.faults import faults_of
from topi_ext.language.sizes import Shape, per_axis, shape_of
from topi_ext.language.stage import Role, key_of, note, role_of, stages_of
from topi_ext.nn import convolution, winograd
from topi_ext.nn.packing import pack_weight, unpack_panels
from topi_ext.nn.window import has_wide_padding
from topi_ext.tensor.movement import inverse, view

_ALGORITHMS = {None: "im2col", 2: "winograd2", 4: "winograd4", 6: "winograd6"}


@dataclass(frozen=True)
class Packing:
    """The kernel takes `pack_weight(operand, **options)` in place of one operand."""

    operand: int
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    """How a workload runs. `function` takes the operands, scalars, outputs and fault statuses."""

    function: tirx.PrimFunc = field(repr=False)
    args: Sequence[te.Tensor | Var] = field(repr=False)
    faults: tuple[str, ...]  # the message for each status
    rules: tuple[str, ...]
    knobs: Mapping[str, Setting]
    space: Mapping[str, tuple[Setting, ...]] = field(repr=False)
    unfit: Mapping[str, Setting]  # knobs that were asked for, and are not on offer
    overwritable: tuple[int, ...]  # the operands whose memory the result may take
    packing: Packing | None = None
    is_tuned: bool = False  # whether a record matched

    @property
    def algorithm(self) -> str:
        return str(self.knobs.get("algorithm", "direct"))


def plan(
    workload: Workload | Computation,
    options: BuildOptions,
    knobs: Mapping[str, Setting] | None = None,
) -> Plan:
    """The plan with these `knobs`, or if None with a matching record's; the rest are defaults."""
    target, winograd, history = options.target, options.winograd, options.history
    if knobs is not None:
        return _plan(workload, target, Knobs(knobs), winograd)
    record = history.find(workload, target, winograd)
    result = _plan(workload, target, Knobs(record.knobs if record else {}), winograd)
    if result.unfit:
        unfit = ", ".join(f"{name}={value}" for name, value in result.unfit.items())
        message = f"{workload.name}: the tuned {unfit} no longer fits, so the default is used"
        warnings.warn(f"{message}; tune again", stacklevel=2)
    return dataclasses.replace(result, is_tuned=record is not None)


def _plan(workload: Workload | Computation, target: Target, choices: Knobs, winograd: bool) -> Plan:
    if isinstance(workload, Computation):
        return plan_tensors(workload.args, target, choices)
    declared, packing = workload.declare(), None
    with typical_sizes(workload.typical):
        if found := _constant_product(workload, declared):
            declared, packing = _packed(workload, *found, target, choices, winograd)
        elif reordered := _reordered_constant(workload, declared):
            declared, packing = _in_order(workload, *reordered)
        args = [*declared.operands, *declared.scalars, *declared.outputs]
        return dataclasses.replace(plan_tensors(args, target, choices), packing=packing)


def plan_tensors(args: Sequence[te.Tensor | Var], target: Target, knobs: Knobs) -> Plan:
    """The plan for a function of `args`, as they are."""
    outputs = [
        a for a in args if isinstance(a, te.Tensor) and not isinstance(a.op, te.PlaceholderOp)
    ]
    statuses = faults_of(outputs)
    kernel = Kernel([*outputs, *statuses], target, backend_of(target).RULES, knobs)
    function = kernel.function([*args, *statuses])
    keys = [key_of(arg) if isinstance(arg, te.Tensor) else None for arg in args]
    return Plan(
        function,
        args=[*args, *statuses],
        faults=tuple(str(note(status, "message")) for status in statuses),
        rules=tuple(kernel.applied),
        knobs=knobs.chosen,
        space=knobs.space,
        unfit=knobs.unfit(),
        overwritable=tuple(i for i, key in enumerate(keys) if key in kernel.overwritable),
    )


def _constant_product(
    workload: Workload, declared: Declared
) -> tuple[Product, int, list[int]] | None:
    """The product whose matrix is a weight that nothing else reads: it, the operand, its axes."""
    stages = stages_of(declared.outputs)
    products = [Product(stage) for stage in stages if role_of(stage) == Role.PRODUCT]
    if len(products) != 1:
        return None
    found = _constant_behind(products[0].matrix, workload, declared)
    return found and (products[0], *found)


def _reordered_constant(workload: Workload, declared: Declared) -> tuple[int, list[int]] | None:
    """A weight that the kernel would copy into another order at each run, as depthwise ones."""
    tables = (stage for stage in stages_of(declared.outputs) if role_of(stage) == Role.TABLE)
    views = (v for table in tables for v in table.op.input_tensors if role_of(v) == Role.PERMUTE)
    return next(filter(None, (_constant_behind(v, workload, declared) for v in views)), None)


def _constant_behind(
    tensor: te.Tensor, workload: Workload, declared: Declared
) -> tuple[int, list[int]] | None:
    """The weight that `tensor` is a view of, if nothing else reads it: its place, and the axes."""
    weight = tensor.op.input_tensors[0] if role_of(tensor) == Role.PERMUTE else tensor
    for position, operand in enumerate(declared.operands):
        uses = sum(step.inputs.count(position) for step in workload.steps)
        if (
            key_of(operand) == key_of(weight)
            and workload.operands[position].is_constant
            and uses == 1
        ):
            return position, list(note(tensor, "axes", range(tensor.ndim)))
    return None


def _in_order(workload: Workload, position: int, axes: list[int]) -> tuple[Declared, Packing]:
    packing = Packing(position, dict(axes=tuple(axes)))
    return _declared_over(workload, packing, lambda packed, _: view(packed, inverse(axes))), packing


def _declared_over(
    workload: Workload, packing: Packing, unpack: Callable[[te.Tensor, te.Tensor], te.Tensor]
) -> Declared:
    """The declaration that takes the packed weight, and reads `unpack(packed, weight)` for it."""
    packed: list[te.Tensor] = []

    def substitute(position: int, weight: te.Tensor) -> te.Tensor:
        if position != packing.operand:
            return weight
        shape = pack_weight(weight, **packing.options).shape
        packed.append(te.placeholder(shape, weight.dtype, "packed"))
        return unpack(packed[0], weight)

    declared = workload.declare(substitute)
    declared.operands[packing.operand] = packed[0]
    return declared


def _packed(
    workload: Workload,
    product: Product,
    position: int,
    axes: list[int],
    target: Target,
    knobs: Knobs,
    may_use_winograd: bool,
) -> tuple[Declared, Packing]:
    backend, tile = backend_of(target), None
    step = next(step for step in workload.steps if position in step.inputs)
    if step.compute is convolution.conv2d:
        suits = may_use_winograd and product.dtype == "float32"
        suits = suits and _suits_winograd(product.depth[:2], step.options)
        best, tiles = backend.winograd_tiles(product, target) if suits else (None, [])
        name = knobs.choose(
            "algorithm", _ALGORITHMS[best], (_ALGORITHMS[t] for t in [None, *tiles])
        )
        tile = next(tile for tile in _ALGORITHMS if _ALGORITHMS[tile] == name)

    def matrix_of(weight: te.Tensor) -> te.Tensor:
        return winograd.transform_weight(view(weight, axes), tile) if tile else view(weight, axes)

    if tile:
        options = {
            name: step.options[name]
            for name in ("bias", "padding", "layout")
            if name in step.options
        }
        replacement = Step(step.operator, step.inputs, options, winograd.conv2d)
        steps = tuple(replacement if other is step else other for other in workload.steps)
        workload = dataclasses.replace(workload, steps=steps)
        declared = workload.declare(
            lambda i, tensor: matrix_of(tensor) if i == position else tensor
        )
        product = Product(
            next(s for s in stages_of(declared.outputs) if role_of(s) == Role.PRODUCT)
        )
    width = backend.panel_width(product, target, knobs.within("winograd" if tile else "product"))
    layout = dict(width=width, batch_axes=len(product.batch), groups=product.groups)
    packing = Packing(position, dict(axes=tuple(axes), winograd_tile=tile, **layout))

    def unpack(panels: te.Tensor, weight: te.Tensor) -> te.Tensor:
        matrix = unpack_panels(panels, shape_of(matrix_of(weight)), len(product.batch))
        return matrix if tile else view(matrix, inverse(axes))

    return _declared_over(workload, packing, unpack), packing


def stores_padding(
    weight: Shape, options: Mapping[str, Any], target: Target, winograd: bool
) -> bool:
    """Whether a convolution's kernel would begin with a fully padded copy of its image."""
    is_depthwise = 1 < options["groups"] == weight[0] and weight[1] == 1
    may_be_winograd = winograd and _suits_winograd(weight[2:], options)
    is_wide = has_wide_padding(
        *(per_axis(options[name], len(weight) - 2, name, 0) for name in ("padding", "dilation"))
    )
    return target.kind.name == "llvm" and not (is_depthwise or may_be_winograd or is_wide)


def _suits_winograd(kernel: Shape, options: Mapping[str, Any]) -> bool:
    steps = (n for name in ("stride", "dilation") for n in per_axis(options[name], 2, name, 1))
    return list(kernel) == [3, 3] and max(steps) == 1
