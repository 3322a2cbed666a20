"""Declarations on bfloat16 and float16 compute in float32, and round once."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tvm import te

from topi_ext.language.dtypes import HALF_FLOATS, is_float_type
from topi_ext.language.expressions import dtype_of
from topi_ext.language.requirements import check_same_dtype
from topi_ext.language.stage import stage

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def converted(tensor: te.Tensor, dtype: str) -> te.Tensor:
    return stage(tensor.shape, lambda *at: tensor(*at).astype(dtype), "cast")


def widening(declare: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`declare` with 16-bit floats widened, and the floats among its results rounded back."""

    @functools.wraps(declare)
    def on_any_floats(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        halves = list(filter(_holds_halves, (*args, *kwargs.values())))
        if not halves:
            return declare(*args, **kwargs)
        call = inspect.signature(declare).bind(*args, **kwargs)
        floats = {name: x for name, x in call.arguments.items() if _holds_floats(x)}
        call.arguments.update(
            {name: converted(x, "float32") for name, x in floats.items() if _holds_halves(x)}
        )

        def rounded(result: Any) -> Any:
            if isinstance(result, tuple | list):
                return type(result)(map(rounded, result))
            if not _holds_floats(result):
                return result
            check_same_dtype(declare.__name__, **floats)
            return converted(result, dtype_of(halves[0]))

        return rounded(declare(*call.args, **call.kwargs))

    return on_any_floats


def _holds_floats(value: object) -> bool:
    return isinstance(value, te.Tensor) and is_float_type(dtype_of(value))


def _holds_halves(value: object) -> bool:
    return isinstance(value, te.Tensor) and dtype_of(value) in HALF_FLOATS
