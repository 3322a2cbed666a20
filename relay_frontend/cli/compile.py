"""Compile a PyTorch model into one file."""

import argparse
import dataclasses
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from relay_frontend.cli import input_shapes, model_options
from relay_frontend.emit import ir_dump
from relay_frontend.runtime import model_file
from relay_frontend.runtime.detection_outputs import detection_outputs
from relay_frontend.runtime.signature import Signature, TensorInfo
from relay_frontend.vision.preprocessing import Preprocessing
from schedules.host import destinations

EXAMPLE = (
    "  topi-ext compile timm:resnet18.a1_in1k --pretrained "
    '--input-shapes "x:[1,3,224,224]" -o resnet18.tvm'
)
_LARGEST_FILE = 4 << 20  # bytes of labels or settings, which then fit a model's metadata


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_arguments(parser)
    model_options.add_tuning_records(parser)
    parser.add_argument(
        "--preprocess",
        type=Path,
        metavar="FILE.json",
        help="how a photograph becomes the input (default: as the model's library does it)",
    )
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="FILE",
        help="class names in UTF-8, one a line (default: the library's)",
    )
    parser.add_argument("--dump-ir", type=Path, metavar="FOLDER", help="save the IR of each phase")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the file to write"
    )


def main(arguments: argparse.Namespace) -> int:
    # Whatever can be found wrong quickly is, before the long work.
    output = arguments.output
    read = [*model_options.files_read(arguments), arguments.preprocess, arguments.labels]
    destinations.check([(output, model_file.KIND)], read)
    if arguments.dump_ir:
        ir_dump.check_apart(arguments.dump_ir, output)
    preprocessing = arguments.preprocess and _read_preprocessing(arguments.preprocess)
    labels = arguments.labels and _read_labels(arguments.labels)
    options = model_options.build_options(arguments)

    source, examples = model_options.load_model(arguments)
    from relay_frontend.build_module import build_artifact
    from relay_frontend.pytorch.api import import_model

    artifact = build_artifact(*import_model(source.module, **examples), options)
    signature = artifact.signature
    if typed := input_shapes.parse(arguments.input_shapes, arguments.input_dtypes):
        signature = signature.renamed([info.name for info in typed])
    preprocessing = preprocessing or source.preprocessing
    _warn_of_misfits(signature, preprocessing, labels)
    artifact = dataclasses.replace(
        artifact,
        signature=signature,
        preprocessing=preprocessing,
        labels=labels or source.labels,
        random_weights=source.random_weights,
    )
    model_file.write(artifact, output)

    for side, infos in (("input ", signature.inputs), ("output", signature.outputs)):
        for info in infos:
            print(side, info)
    print(f"wrote {output} ({tqdm.format_sizeof(output.stat().st_size, 'B')})")
    return 0


def _read_small_file(path: Path) -> bytes:
    with open(path, "rb") as file:
        contents = file.read(_LARGEST_FILE + 1)
    if len(contents) > _LARGEST_FILE:
        raise ValueError(f"{path} is too large: it may have {_LARGEST_FILE:,} bytes")
    return contents


def _read_preprocessing(path: Path) -> Preprocessing:
    contents = _read_small_file(path)
    try:
        return Preprocessing.from_json(contents)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_labels(path: Path) -> tuple[str, ...]:
    try:
        text = _read_small_file(path).decode("utf-8-sig").rstrip()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: save the labels as UTF-8 ({error})") from None
    if not text:
        raise ValueError(f"{path} is empty; give one class a line")
    labels = tuple(" ".join(line.split()) for line in re.split(r"\r\n?|\n", text))
    for number, label in enumerate(labels, 1):
        if not label:
            raise ValueError(f"{path}: line {number} is empty; give one class a line")
        if re.search(r"[\0-\x1f\x7f-\x9f]", label):
            raise ValueError(
                f"{path}: line {number} has a control character, in {label!r:.60}; "
                "save the labels as plain text in UTF-8"
            )
    return labels


def _warn_of_misfits(
    signature: Signature, preprocessing: Preprocessing | None, labels: Sequence[str] | None
) -> None:
    shapes = [info.shape for info in signature.outputs]
    is_detector = bool(detection_outputs(signature.output_structure, shapes))
    if preprocessing and (preprocessing.crop or not is_detector):  # else `run` resizes to fit
        _warn_if_photos_cannot_fit(preprocessing, signature.inputs)
    if labels and not is_detector and not any(len(labels) in shape for shape in shapes):
        outputs = ", ".join(map(str, signature.outputs))
        warnings.warn(f"{len(labels)} labels match no size of the outputs: {outputs}", stacklevel=1)


def _warn_if_photos_cannot_fit(preprocessing: Preprocessing, inputs: Sequence[TensorInfo]) -> None:
    size = preprocessing.crop or preprocessing.resize
    if isinstance(size, tuple) and len(inputs) == 1:
        made = (len(preprocessing.mean), *size)
        if any(isinstance(dim, int) and dim != n for dim, n in zip(inputs[0].shape[-3:], made)):
            warnings.warn(
                f"the preprocessing makes images of {made}, but the input is {inputs[0]}; "
                "to run on photographs, change --input-shapes or give --preprocess",
                stacklevel=1,
            )
