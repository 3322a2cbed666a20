"""From declarations to one TIR function: which stages are stored, and which rule loops over each.

A rule takes its values from the declaration, through `Kernel.value`, or replaces a stage that it
has recognised by an algorithm.
"""

from collections.abc import Mapping, Sequence

import tvm
from tvm import te, tirx
from tvm.ir import Expr, StringImm, Var
from tvm.target import Target

from schedules.kernel.code import Code, nodes_in, substituted
from schedules.kernel.externs import require_written_for
from schedules.kernel.inlining import Given, Inliner, Reader, bind_axes
from schedules.kernel.knobs import Knobs, scope_of
from schedules.kernel.nest import Nest, Rule, is_reduction
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, Size, as_index, is_one, ravel, same, shape_of, volume
from topi_ext.language.stage import Key, Role, key_of, requirements_of, role_of, stages_of
from topi_ext.tensor.movement import is_reshape

_SIZES = tvm.sym.ConstIntBound(0, tvm.sym.ConstIntBound.POS_INF)
# Their algorithms work in the result's own memory.
_READ_BACK = (Role.SCATTER, Role.COMPACTION, Role.GREEDY)


class Kernel:
    """A function under construction. Stages are stored on demand, so each precedes its readers."""

    def __init__(
        self, outputs: Sequence[te.Tensor], target: Target, rules: Mapping[str, Rule], knobs: Knobs
    ) -> None:
        self.code = Code()
        self.target = target
        self.memory: dict[Key, tirx.Buffer] = {}
        self.applied: list[str] = []  # the rule that took each nest
        self._begun: list[str] = []  # the rules at work, one within another
        self.overwritable: set[Key] = set()  # operands; see overwriting.py
        self.rules = rules
        self._knobs = knobs
        self._outputs = outputs
        self._stages = stages_of(outputs)
        # The tensors are kept, or a new one could come to have the key of one that was freed.
        self._written: dict[Key, te.Tensor] = {}
        self._reshapes: dict[Key, tuple[te.Tensor, bool]] = {}
        self._top: list[tirx.Stmt] = []

    def function(self, args: Sequence[te.Tensor | Var]) -> tirx.PrimFunc:
        """The function of `args`: placeholders, sizes and the outputs, in any order."""
        params = [arg if isinstance(arg, Var) else self._parameter(arg) for arg in args]
        for stage in self._stages:
            if isinstance(stage.op, te.PlaceholderOp) and key_of(stage) not in self.memory:
                raise ValueError(f"the placeholder {stage.op.name!r} is not among the arguments")
        for condition, message in requirements_of(self._outputs):
            self._top.append(
                tirx.AssertStmt(condition, StringImm("ValueError"), [StringImm(message)])
            )
        for stage in self._stages:
            if key_of(stage) in self.memory:
                self.stored(stage)
        body = tirx.SeqStmt([*self._top, tirx.Evaluate(0)])
        return tirx.PrimFunc(params, body).with_attr("tirx.noalias", True)

    def evaluate(self, expr: Expr, names: Mapping[Var, Expr], given: Given | None = None) -> Expr:
        """A piece of a declaration, with `names` replaced and its reads resolved."""

        def reader(tensor: te.Tensor) -> Reader | None:
            if given and key_of(tensor) in given:
                return given[key_of(tensor)]
            if self.is_inlined(tensor):
                return None
            return lambda at: self.code.load(self.stored(tensor), ravel(at, shape_of(tensor)))

        return Inliner(self.code, reader, {}).closed(expr, names)

    def value(self, stage: te.Tensor, at: Shape, given: Given | None = None) -> Expr:
        """The formula of a stage that is no reduction, at an index."""
        return self.evaluate(stage.op.body[stage.value_index], bind_axes(stage.op.axis, at), given)

    def read(self, tensor: te.Tensor, *at: Size) -> Expr:
        """An element of any stage, whether that is inlined or stored."""
        return self.evaluate(tensor(*map(as_index, at)), {})

    def is_inlined(self, tensor: te.Tensor) -> bool:
        return (
            isinstance(tensor.op, te.ComputeOp)
            and key_of(tensor) not in self.memory
            and role_of(tensor) != Role.TABLE
            and not self._is_reshape(tensor)
            and not self._is_anchor(tensor)
        )

    def is_only_result(self, memory: tirx.Buffer) -> bool:
        results = [self.memory.get(key_of(output)) for output in self._outputs]
        return len(results) == 1 and memory.same_as(results[0])

    def stored(self, tensor: te.Tensor) -> tirx.Buffer:
        """The flat memory that holds `tensor`, which is computed now if it has not been."""
        key = key_of(tensor)
        if key not in self._written:
            self._written[key] = tensor
            with self.code.aside(self._top):
                self._write(tensor)
        return self.memory[key]

    def workspace(self, size: Size, dtype: str) -> tirx.Buffer:
        """Flat memory that lasts to the end of the function."""
        with self.code.aside(self._top):
            return self.code.allocate(size, dtype, "global")

    def _write(self, tensor: te.Tensor) -> None:
        if isinstance(tensor.op, te.ExternOp):
            if not self._replace_extern(tensor):
                self._write_extern(tensor.op)
        elif not isinstance(tensor.op, te.ComputeOp):
            raise ValueError(f"cannot schedule {tensor.op.name!r}, a {type(tensor.op).__name__}")
        elif self._is_reshape(tensor):
            self._write_reshape(tensor)
        else:
            self._allocate(tensor)
            if not same(volume(shape_of(tensor)), 0):
                self.apply_rules(self.nest_for(tensor))

    def _parameter(self, tensor: te.Tensor) -> tirx.Buffer:
        if key_of(tensor) in self.memory:
            raise ValueError(f"{tensor.op.name!r} is among the arguments twice")
        is_input = isinstance(tensor.op, te.PlaceholderOp)
        dtype = dtype_of(tensor)
        # A CPU reads a caller's array where it lies: a copy can take as long as the kernel.
        is_anywhere = is_input and self.target.kind.name == "llvm"
        alignment = tvm.DataType(dtype).itemsize if is_anywhere else -1
        shaped = tirx.decl_buffer(
            tensor.shape, dtype, tensor.op.name, data_alignment=alignment, layout=None
        )
        self.memory[key_of(tensor)] = self._view(shaped, [volume(shape_of(tensor))])
        if is_input:
            self._written[key_of(tensor)] = tensor
        for size in tensor.shape:
            if isinstance(size, Var) and not self.code.analyzer.const_int_bound_is_bound(size):
                self.code.analyzer.update(size, _SIZES)
        return shaped

    def _view(self, buffer: tirx.Buffer, shape: Shape) -> tirx.Buffer:
        sizes = [as_index(size) for size in shape]
        view = tirx.decl_buffer(
            sizes, buffer.dtype, buffer.name, data_alignment=buffer.data_alignment, layout=None
        )
        self._top.append(tirx.DeclBuffer(view, data=tirx.buffer_data(buffer)))
        return view

    def _allocate(self, tensor: te.Tensor) -> None:
        if key_of(tensor) not in self.memory:
            self.memory[key_of(tensor)] = self.workspace(volume(shape_of(tensor)), dtype_of(tensor))

    def _is_reshape(self, tensor: te.Tensor) -> bool:
        key = key_of(tensor)
        if key not in self._reshapes:
            self._reshapes[key] = tensor, is_reshape(tensor)
        return self._reshapes[key][1]

    def _write_reshape(self, reshaped: te.Tensor) -> None:
        """Let a reshape cost nothing, unless both ends are already given different memory."""
        (source,) = reshaped.op.input_tensors
        if key_of(reshaped) not in self.memory:
            self.memory[key_of(reshaped)] = self.stored(source)
        elif key_of(source) not in self.memory and isinstance(source.op, te.ComputeOp):
            self.memory[key_of(source)] = self.memory[key_of(reshaped)]
            self.stored(source)
        else:
            memory = self.stored(source)
            flat = te.placeholder([as_index(volume(shape_of(source)))], dtype_of(source))
            copy = te.compute(flat.shape, lambda i: flat(i))
            self.memory |= {key_of(flat): memory, key_of(copy): self.memory[key_of(reshaped)]}
            self._written[key_of(flat)] = flat
            self.stored(copy)

    def _replace_extern(self, tensor: te.Tensor) -> bool:
        """Only its role's own rule knows loops that are written out: others want a formula."""
        role = role_of(tensor)
        if role not in (Role.GREEDY, Role.RECURRENCE):
            return False
        results = [tensor.op.output(i) for i in range(tensor.op.num_outputs)]
        for result in results:
            self._allocate(result)
            self._written[key_of(result)] = result
        is_empty = all(same(volume(shape_of(result)), 0) for result in results)
        return is_empty or self._apply(str(role), Nest(self, tensor, tensor, range(tensor.ndim)))

    def _write_extern(self, op: te.ExternOp) -> None:
        require_written_for(op, self.target)
        results = [op.output(i) for i in range(op.num_outputs)]
        for result in results:
            self._allocate(result)
            self._written[key_of(result)] = result
        pairs = zip(
            [*op.input_placeholders, *op.output_placeholders], [*op.inputs, *results], strict=True
        )
        views = {old: self._view(self.stored(tensor), shape_of(tensor)) for old, tensor in pairs}
        self.code.add(substituted(op.body, views))

    def apply_rules(self, nest: Nest) -> None:
        if not any(self._apply(name, nest) for name in self.rules):
            raise ValueError(f"no {self.target.kind.name} rule can schedule {nest.stage.op.name!r}")

    def _apply(self, name: str, nest: Nest) -> bool:
        self._begun.append(name)
        knobs = self._knobs.within(scope_of(name, [*self.applied, *self._begun].count(name)))
        is_taken = self.rules[name](nest, knobs)
        self._begun.pop()
        if is_taken:
            self.applied.append(name)
        return is_taken

    def nest_for(self, output: te.Tensor) -> Nest:
        """Fold a reduction into the nest if the output reads each of its elements once."""
        alone = Nest(self, output, output, range(output.ndim))
        anchors = [] if self._is_anchor(output) else self._anchors_under(output)
        if not anchors:
            return alone
        at = [self.code.index(size) for size in shape_of(output)]
        reads: dict[Key, list[Sequence[Expr]]] = {key_of(a): [] for a in anchors}

        def recorder(anchor: te.Tensor) -> Reader:
            def record(index: Sequence[Expr]) -> Expr:
                reads[key_of(anchor)].append(index)
                return Var("t", dtype_of(anchor))

            return record

        self.value(output, at, {key_of(anchor): recorder(anchor) for anchor in anchors})
        for anchor in reversed(anchors):
            orders = {_order(output, at, anchor, index) for index in reads[key_of(anchor)]}
            if len(orders) == 1 and (order := orders.pop()) is not None:
                return Nest(self, anchor, output, order)
        return alone

    def is_anchored(self, tensor: te.Tensor) -> bool:
        """Whether `tensor` is yet to be written, and by a reduction's nest."""
        return self._takes_epilogue(tensor) or (
            self.is_inlined(tensor) and bool(self._anchors_under(tensor))
        )

    def _anchors_under(self, output: te.Tensor) -> list[te.Tensor]:
        """The reductions yet to be written that only `output` needs, through inlined stages."""
        under = {key_of(output)}
        needed_elsewhere = set[Key]()
        anchors = []
        for stage in reversed(stages_of([*self._outputs, output])):
            key = key_of(stage)
            is_ours = key in under and key not in needed_elsewhere
            if key == key_of(output) or (is_ours and self.is_inlined(stage)):
                under.update(map(key_of, stage.op.input_tensors))
                continue
            needed_elsewhere.update(map(key_of, stage.op.input_tensors))
            if is_ours and self._takes_epilogue(stage):
                anchors.append(stage)
        return anchors[::-1]

    def _is_anchor(self, stage: te.Tensor) -> bool:
        """Strips are only advice, which a target with no rule for them passes over."""
        role = role_of(stage)
        has_rule = role in (Role.WINOGRAD, Role.STRIPS) and role in self.rules
        return is_reduction(stage) or (has_rule and isinstance(stage.op, te.ComputeOp))

    def _takes_epilogue(self, stage: te.Tensor) -> bool:
        is_free = key_of(stage) not in self.memory and role_of(stage) not in _READ_BACK
        return is_free and self._is_anchor(stage)


def _order(
    output: te.Tensor, at: Sequence[Expr], anchor: te.Tensor, index: Sequence[Expr]
) -> tuple[int | None, ...] | None:
    """Which axis of `anchor[index]` each axis of `output[at]` is, if they pair off."""
    sizes = shape_of(anchor)
    order = []
    for var, size in zip(at, shape_of(output), strict=True):
        found = [axis for axis, i in enumerate(index) if i.same_as(var) and same(sizes[axis], size)]
        if not is_one(size) and len(found) != 1:
            return None
        order.append(None if is_one(size) else found[0])
    unpaired = (axis for axis in range(len(sizes)) if axis not in order)
    is_whole = all(is_one(sizes[axis]) and not nodes_in(index[axis], Var) for axis in unpaired)
    return tuple(order) if is_whole else None
