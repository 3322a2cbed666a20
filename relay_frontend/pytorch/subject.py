"""A PyTorch model and its examples, as `compile`, `verify` and the commands see them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from relay_frontend.accuracy.report import Report
from relay_frontend.accuracy.samples import Call
from relay_frontend.pytorch.api import example_of, import_model
from relay_frontend.pytorch.importer.graph_converter import CustomConverters
from relay_frontend.pytorch.importer.to_relax import Imported
from relay_frontend.pytorch.seeding import is_detector
from schedules.planning.options import BuildOptions


@dataclass(frozen=True)
class TorchSubject:
    module: Any
    args: Sequence[Any] | None = None
    kwargs: dict[str, Any] | None = None
    dynamic_shapes: Any = None
    custom: CustomConverters | None = None

    @property
    def example(self) -> Call | None:
        return example_of(self.module, self.args, self.kwargs)

    def imported(self) -> Imported:
        return import_model(self.module, self.args, self.kwargs, self.dynamic_shapes, self.custom)

    def verify(self, options: BuildOptions) -> Report:
        from relay_frontend.pytorch.verify.compare import verify_with

        described = self.args, self.kwargs, self.dynamic_shapes, self.custom
        return verify_with(options, self.module, *described)

    def summary(self) -> object:
        from relay_frontend.pytorch.summary import summarize

        with contextlib.ExitStack() as stack:
            if is_detector(self.module):  # torchvision's own code needs the values of its tensors
                from relay_frontend.pytorch.capture.detectors.swaps import traceable_detectors

                stack.enter_context(traceable_detectors())
            return summarize(self.module, tuple(self.args or ()), self.kwargs, self.dynamic_shapes)
