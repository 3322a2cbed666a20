"""How a kernel reports bad data, since it may never trap."""

from collections.abc import Callable, Iterable

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import over
from topi_ext.language.sizes import Size, as_index
from topi_ext.language.stage import Role, role_of, stage, stages_of


def first_fault(
    count: Size, is_bad: Callable[[Expr], Expr], value: Callable[[Expr], Expr], message: str
) -> te.Tensor:
    """A status: int64 [position, value] of the first of `count` that `is_bad`, or [-1, -1].

    A kernel never traps. It reads the status to step around bad data, and the host then raises
    `message`, with "{position}" and "{value}" filled in.
    """
    count, at = as_index(count), over(count + 1)  # a spare turn, so that it is never empty
    candidate = te.if_then_else(at < count, tirx.Select(is_bad(at.var), at.var, count), count)
    first = stage((), lambda: te.min(candidate, axis=at), "first_fault")

    def status(field: Expr) -> Expr:
        found = tirx.Select(field.equal(0), first(), value(first()))
        return te.if_then_else(first() < count, found, as_index(-1))

    return stage((2,), status, "status", Role.FAULT, message=message)


def faults_of(outputs: Iterable[te.Tensor]) -> list[te.Tensor]:
    return [tensor for tensor in stages_of(outputs) if role_of(tensor) == Role.FAULT]
