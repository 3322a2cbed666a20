"""Comparing many small graphs with their references, in one build."""

import numpy as np
import torch

import relay_frontend as relay
from tests.helpers import assert_close


class Cases:
    def __init__(self):
        self._inputs = {}
        self._cases = []

    def input(self, *shape, values=None):
        """A variable, and the tensor that it is given."""
        tensor = torch.randn(shape) if values is None else torch.as_tensor(values)
        dtype = str(tensor.dtype).removeprefix("torch.")
        variable = relay.var(f"x{len(self._inputs)}", shape=tensor.shape, dtype=dtype)
        self._inputs[variable] = tensor
        return variable, tensor

    def weight(self, *shape):
        tensor = torch.randn(shape)
        return relay.const(tensor), tensor

    def add(self, expr, want):
        self._cases.append((expr, want.copy() if isinstance(want, np.ndarray) else want))

    def check(self):
        body = relay.Tuple([expr for expr, _ in self._cases])
        results = relay.build(relay.Function(list(self._inputs), body))(*self._inputs.values())
        for number, (got, (_, want)) in enumerate(zip(results, self._cases, strict=True)):
            try:
                assert_close(got, want)
            except AssertionError as error:
                raise AssertionError(f"case {number}: {error}") from None
