"""How a kernel reports bad data, since it may never trap."""

from collections.abc import Callable, Iterable

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.sizes import Size, as_index, shape_text
from topi_ext.language.stage import Role, role_of, stage, stages_of


def first_fault(
    count: Size, is_bad: Callable[[Expr], Expr], value: Callable[[Expr], Expr], message: str
) -> te.Tensor:
    """A status: int64 [position, value] of the first of `count` that `is_bad`, or [-1, -1].

    A kernel never traps. It reads the status to step around bad data, and the host then raises
    `message`, with "{position}" and "{value}" filled in.
    """
    at = over(count + 1)  # a spare term, so that it is never empty
    count = as_index(count)
    candidate = te.if_then_else(at < count, tirx.Select(is_bad(at.var), at.var, count), count)
    first = stage((), lambda: te.min(candidate, axis=at), "first_fault")

    def status(field: Expr) -> Expr:
        found = tirx.Select(field.equal(0), first(), value(first()))
        return te.if_then_else(first() < count, found, as_index(-1))

    return stage((2,), status, "status", Role.FAULT, message=message)


def faults_of(outputs: Iterable[te.Tensor]) -> list[te.Tensor]:
    statuses = [tensor for tensor in stages_of(outputs) if role_of(tensor) == Role.FAULT]
    for status in statuses:
        if (dtype_of(status), shape_text(status.shape)) != ("int64", "(2)"):
            raise ValueError(
                f"{status.op.name!r} has the role of a status, which is int64 [position, value], "
                f"but it is {dtype_of(status)} of shape {shape_text(status.shape)}"
            )
    return statuses
