"""An imported model, with the preprocessing before it and its detections moved back after it."""

import dataclasses

import tvm
from tvm import relax, tirx

from relay_frontend.frames.steps import check_steps, crop_corner, preprocessed, resized_size
from relay_frontend.importing.builder import Builder
from relay_frontend.importing.tensors import Tensor, dtype_of, rank_of, shape_of
from relay_frontend.op import movement, sampling
from relay_frontend.runtime.detection_outputs import detection_outputs
from relay_frontend.runtime.expression import names_in
from relay_frontend.runtime.signature import Condition, Signature, TensorInfo
from relay_frontend.vision.preprocessing import MOST_PIXELS, Preprocessing
from topi_ext.language.dtypes import is_float_type
from topi_ext.language.sizes import Shape, Size, as_index, same

EXAMPLE_SIZE = (480, 640)  # of the frame that kernels are planned for
_LAYER = "preprocessing"
_COLOURS = 3
_IMAGE_RANKS = (3, 4)  # alone, or as a batch of one
_TOO_NARROW = "the frame is too narrow to resize"
_MISFIT = "the preprocessing gives this frame a size that the model does not take"


def taking_frames(mod: tvm.IRModule, steps: Preprocessing | None, order: str) -> tvm.IRModule:
    """`mod`, whose one input is an image, as a module whose input is a frame."""
    main = mod["main"]
    signature = signature_in(mod)
    steps = fitted(steps, signature)
    joiner = _Joiner(main, signature, steps)
    joined = joiner.write_main(lambda: joiner.outputs(order))
    own = joined["main"].attrs["layers"]
    joined["main"] = joined["main"].with_attrs(
        {
            **dict(main.attrs.items()),
            "layers": {**dict(main.attrs["layers"].items()), **dict(own.items())},
            "signature": joiner.signature().to_json(),
            "example": joiner.example_sizes(),
        }
    )
    return joined


def alone(steps: Preprocessing, order: str) -> tvm.IRModule:
    """The preprocessing, with no model after it."""
    info = settled(TensorInfo("image", ("channels", "rows", "columns"), "float32"), steps)
    shape = [tvm.ir.Var(n, "int64") if isinstance(n, str) else n for n in info.shape]
    image = relax.Var(info.name, relax.TensorType(shape, info.dtype))
    builder = _Float32([image])
    mod = builder.write_main(lambda: [builder.emit_output(image)])
    mod["main"] = mod["main"].with_attr("signature", Signature.flat([info], [info]).to_json())
    return taking_frames(mod, steps, order)


def signature_in(mod: tvm.IRModule) -> Signature:
    return Signature.from_json(str(mod["main"].attrs["signature"]))


def settled(image: TensorInfo, steps: Preprocessing | None) -> TensorInfo:
    """With numbers for the symbols that are the same for every frame, which is faster."""
    steps = steps or Preprocessing()
    made = (1, len(steps.mean), *(steps.size or image.shape[-2:]))
    if len(image.shape) not in _IMAGE_RANKS:
        return image
    pairs = zip(image.shape, made[-len(image.shape) :])
    return dataclasses.replace(image, shape=tuple(a if isinstance(a, int) else b for a, b in pairs))


def fitted(steps: Preprocessing | None, signature: Signature) -> Preprocessing:
    """The steps that are built in. A detector of a fixed size gets the whole frame at that size."""
    is_detector = bool(_detections(signature))
    if steps is None and not is_detector:
        raise ValueError("--frames needs the model's image preprocessing: give --preprocess")
    steps = steps or Preprocessing()
    inputs = signature.inputs
    channels = len(steps.mean)
    if len(inputs) != 1 or not _is_image(inputs[0]):
        raise ValueError(
            f"--frames needs a model whose one input is an image of floats, ({channels}, height, "
            f"width) or a batch of one, but this takes {', '.join(map(str, inputs))}"
        )
    (info,) = inputs
    *_, height, width = info.shape
    if is_detector and not steps.crop and isinstance(height, int) and isinstance(width, int):
        steps = dataclasses.replace(steps, resize=(height, width))
    made = (1, channels, *(steps.size or ("height", "width")))[-len(info.shape) :]
    if any(isinstance(size, int) and size != own for size, own in zip(info.shape, made)):
        raise ValueError(
            f"with --frames, the preprocessing makes {TensorInfo(info.name, made, info.dtype)}, "
            f"but the model takes {info}; change --input-shapes, or give --preprocess"
        )
    check_steps(steps)
    return steps


def _is_image(info: TensorInfo) -> bool:
    return len(info.shape) in _IMAGE_RANKS and is_float_type(info.dtype)


def _detections(signature: Signature) -> list[dict[str, int]]:
    return detection_outputs(signature.output_structure, [x.shape for x in signature.outputs])


class _Float32(Builder):
    @property
    def dtype(self) -> str:
        return "float32"


class _Joiner(_Float32):
    """The symbols of the model's input keep their names, as sizes that a run finds."""

    def __init__(self, main: relax.Function, signature: Signature, steps: Preprocessing) -> None:
        self._main = main
        self._signature = signature
        self._steps = steps
        self._image, *weights = main.params
        self._frame_size = self._frame_symbols()
        frame = relax.Var("frame:input", relax.TensorType([*self._frame_size, _COLOURS], "uint8"))
        super().__init__([frame, *weights])
        self._found: dict[str, Size] = {}  # the formula of each
        self._infos = list(signature.outputs)

    def outputs(self, order: str) -> list[Tensor]:
        self.enter(_LAYER, _LAYER)
        steps = self._steps
        resized = resized_size(steps, self._frame_size)
        shape = shape_of(self._image)
        self._find(shape, (1, len(steps.mean), *(steps.crop or resized))[-len(shape) :])
        if not steps.crop:
            resized = [own if isinstance(own, int) else n for own, n in zip(resized, shape[-2:])]
        pixels = preprocessed(self, self._parameters[0], steps, order, resized)
        image = self.cast(self.reshape(pixels, shape), dtype_of(self._image))
        self._blocks.emit_normalized(relax.VarBinding(self._image, image))
        for binding in (binding for block in self._main.body.blocks for binding in block.bindings):
            self._blocks.emit_normalized(binding)
        results = list(self._main.body.body.fields)
        for places in _detections(self._signature) if steps.resize or steps.crop else ():
            self._move_back(results, places, resized)
        return list(map(self.emit_output, results))

    def signature(self) -> Signature:
        old = self._signature
        names = [size.name for size in self._frame_size]
        frame = TensorInfo("frame", (*names, _COLOURS), "uint8")
        ranges = {name: old.ranges.get(name, (1, None)) for name in names}
        conditions = list(old.conditions)
        if isinstance(side := self._steps.resize, int):
            longer = "max({0}, {1}) * {2} // min({0}, {1})".format(*names, side)
            conditions.append(Condition(f"{side} * ({longer}) <= {MOST_PIXELS}", _TOO_NARROW))
        for name in filter(old.ranges.__contains__, self._found):
            least, most = old.ranges[name]
            conditions.append(Condition(f"{name} >= {least}", _MISFIT))
            conditions += [Condition(f"{name} <= {most}", _MISFIT)] * (most is not None)
        late = [c for c in conditions if names_in(c.expression) & self._found.keys()]
        return dataclasses.replace(
            old,
            inputs=(frame,),
            outputs=tuple(self._infos),
            input_structure=Signature.flat([frame], old.outputs).input_structure,
            ranges={name: (max(least, 1), most) for name, (least, most) in ranges.items()},
            conditions=tuple(c for c in conditions if c not in late),
            late_conditions=(*late, *old.late_conditions),
        )

    def example_sizes(self) -> dict[str, int]:
        steps = self._steps
        made = (1, len(steps.mean), *(steps.crop or resized_size(steps, EXAMPLE_SIZE)))
        pairs = [
            *zip(shape_of(self._image)[::-1], made[::-1]),
            *zip(self._frame_size, EXAMPLE_SIZE),
        ]
        return {size.name: value for size, value in pairs if not isinstance(size, int)}

    def _frame_symbols(self) -> list[tvm.ir.Var]:
        """The model's own, if it takes the frame at its size."""
        shape = shape_of(self._image)
        if not (self._steps.resize or self._steps.crop or same(*shape[-2:])):
            return list(shape[-2:])
        taken = {size.name for size in shape if not isinstance(size, int)}
        names = ("height", "width")
        while taken.intersection(names):
            names = (f"frame_{names[0]}", f"frame_{names[1]}")
        return [tvm.ir.Var(name, "int64") for name in names]

    def _find(self, shape: Shape, values: Shape) -> None:
        """Give each symbol in the model's `shape` its value."""
        symbols = []
        for size, value in zip(shape, values, strict=True):
            if isinstance(size, int) or same(size, value):
                continue
            if size.name not in self._found:
                self._found[size.name] = value
                symbols.append(size)
                self._declare(size)
            elif not self.same(self._found[size.name], value):
                raise ValueError(
                    f"with --frames, two axes of {self._signature.inputs[0]} cannot share a size"
                )
        if symbols:
            counts = self._vector([self._found[size.name] for size in symbols], "int64")
            found = self.emit(relax.op.tensor_to_shape(counts))
            self._blocks.match_cast(found, relax.ShapeType(symbols), self._new_name())

    def _move_back(self, results: list[Tensor], places: dict[str, int], resized: Shape) -> None:
        """From the pixels of the model's input to the frame's."""
        top, left = crop_corner(self._steps, resized)
        y, x = (
            tirx.Div(*(as_index(size).astype("float64") for size in pair))
            for pair in zip(self._frame_size, resized)
        )
        moves = {
            "boxes": ([left, top, left, top], [x, y, x, y]),
            "keypoints": ([left, top, 0], [x, y, 1]),  # the last says whether one is visible
        }
        for key in filter(places.__contains__, moves):
            points = results[places[key]]
            count = shape_of(points)[-1]
            corner, scale = (self._vector(part[:count], "float32") for part in moves[key])
            moved = self.apply("mul", self.apply("add", self.widened(points), corner), scale)
            results[places[key]] = self.cast(moved, dtype_of(points))
        if "masks" in places:
            self._spread(results, places["masks"], resized)

    def _spread(self, results: list[Tensor], place: int, resized: Shape) -> None:
        masks = results[place]
        axes = (rank_of(masks) - 2, rank_of(masks) - 1)
        spread = self.cast(masks)
        if crop := self._steps.crop:
            if not all(map(self.same, crop, shape_of(masks)[-2:])):
                spread = self.emit(sampling.resize(spread, axes, crop, "linear"))
            before = crop_corner(self._steps, resized)
            after = [size - start - kept for size, start, kept in zip(resized, before, crop)]
            outer = [0] * axes[0]
            spread = self.emit(movement.pad(spread, [*outer, *before], [*outer, *after]))
        spread = self.emit(sampling.resize(spread, axes, self._frame_size, "linear"))
        if not is_float_type(dtype_of(masks)):
            spread = self.apply("round", spread)
        results[place] = self.cast(spread, dtype_of(masks))
        info = self._infos[place]
        shape = (*info.shape[:-2], *(size.name for size in self._frame_size))
        self._infos[place] = dataclasses.replace(info, shape=shape)

    def _vector(self, values: Shape, dtype: str) -> Tensor:
        parts = [self.full((1,), value, dtype) for value in values]
        return self.emit(movement.concat(*parts, axis=0))
