"""What `relay.build` returns."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.model import Model


class Library(Model):
    """A model that also answers as Relay's factory module did."""

    def __init__(self, artifact: Artifact, params: Mapping[str, Any]) -> None:
        super().__init__(artifact)
        self._digests = {name: _digest(weight) for name, weight in params.items()}

    def __iter__(self) -> Iterator[Any]:
        """For `graph, lib, params = relay.build(...)`."""
        return iter((self.get_graph_json(), self.get_lib(), self.get_params()))

    def get_graph_json(self) -> str:
        """The signature, since the graph itself is compiled code."""
        return self._signature.to_json()

    def get_lib(self) -> Model:
        return self

    def get_params(self) -> dict[str, Any]:
        """The weights that are left to set: none, since all are folded and packed."""
        return {}

    def was_built_with(self, name: Any, weight: Any) -> bool:
        """Scripts pass `params` to `set_input` too, which is harmless while they are the same."""
        return name in self._digests and self._digests[name] == _digest(weight)


def _digest(weight: Any) -> tuple[tuple[int, ...], str, int]:
    array = arrays.to_numpy(weight)
    contents = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return array.shape, array.dtype.name, zlib.crc32(contents.data)
