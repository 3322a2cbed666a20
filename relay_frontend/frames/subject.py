"""A model of either frontend with its preprocessing built in, as the commands see it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import tvm
from PIL import Image

from relay_frontend.accuracy.report import Report
from relay_frontend.accuracy.samples import Call, SampleFiles
from relay_frontend.build_module import build_artifact
from relay_frontend.frames import joining
from relay_frontend.runtime.model import Model
from relay_frontend.runtime.signature import Signature, TensorInfo
from relay_frontend.vision.frames import frame_of, image_of
from relay_frontend.vision.preprocessing import Preprocessing
from schedules.planning.options import BuildOptions
from schedules.planning.precision_request import PrecisionRequest
from schedules.tuning.closeness import LIMIT, relative_errors

if TYPE_CHECKING:
    from relay_frontend.api import Subject

_FRAME = TensorInfo("frame", ("height", "width", 3), "uint8")
_VERIFIED_SIZES = ((481, 643), (903, 301))  # landscape, and so tall that Pillow turns its passes


@dataclass(frozen=True)
class FramedSubject:
    """`steps` may be None for a detector, which then takes the frame from 0 to 1."""

    model: "Subject"
    steps: Preprocessing | None
    order: str

    @property
    def example(self) -> Call:
        return (frame_of(_noise(*joining.EXAMPLE_SIZE), self.order),), {}

    def imported(self) -> tuple[tvm.IRModule, dict[str, np.ndarray]]:
        mod, params = self.model.imported()
        return joining.taking_frames(mod, self.steps, self.order), params

    def verify(self, options: BuildOptions) -> Report:
        """The model is compared with its reference, and the preprocessing with Pillow."""
        mod, _ = self.model.imported()
        steps = joining.fitted(self.steps, joining.signature_in(mod))
        request = options.precision
        if isinstance(request.calibration, SampleFiles):
            request = replace(request, calibration=self._as_images(request.calibration, steps))
        report = self.model.verify(replace(options, precision=request))
        error = self._error_of(steps, replace(options, precision=PrecisionRequest()))
        cause = report.cause or ("the preprocessing is not Pillow's" if error > LIMIT else None)
        return replace(report, errors={"preprocessing": error, **report.errors}, cause=cause)

    def summary(self) -> object:
        return self.model.summary()

    def _error_of(self, steps: Preprocessing, options: BuildOptions) -> float:
        model = Model(build_artifact(joining.alone(steps, self.order), {}, options))
        images = [_noise(*size) for size in _VERIFIED_SIZES]
        errors = (relative_errors(model(frame_of(x, self.order)), steps.apply(x)) for x in images)
        return max(float(each.max()) for each in errors)

    def _as_images(self, frames: SampleFiles, steps: Preprocessing) -> SampleFiles:
        def read(signature: Signature) -> Iterator[tuple[str, Sequence[np.ndarray]]]:
            (info,) = signature.inputs
            for name, (frame,) in frames.read(Signature.flat([_FRAME], signature.outputs)):
                _FRAME.check(frame.shape, frame.dtype.name)
                pixels = steps.apply(image_of(frame, self.order)).astype(info.dtype)
                yield name, [pixels if len(info.shape) == pixels.ndim else pixels[None]]

        return SampleFiles(read)


def _noise(height: int, width: int) -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
