"""Compile a PyTorch or ONNX model into one file."""

import argparse
import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from relay_frontend.cli import model_options
from relay_frontend.cli.files import settings_files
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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_arguments(parser)
    model_options.add_tuning_records(parser)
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
    read = [*model_options.files_read(arguments), arguments.labels]
    destinations.check([(output, model_file.KIND)], read)
    if arguments.dump_ir:
        ir_dump.check_apart(arguments.dump_ir, output)
    labels = arguments.labels and settings_files.read_labels(arguments.labels)

    job = model_options.load_job(arguments)
    source = job.model
    from relay_frontend.build_module import build_artifact

    mod, params = source.subject.imported()
    # Before the build, since the code's own errors name its inputs.
    declared = Signature.from_json(str(mod["main"].attrs["signature"]))
    renamed = model_options.with_typed_names(declared, arguments)
    mod["main"] = mod["main"].with_attr("signature", renamed.to_json())
    artifact = build_artifact(mod, params, job.options, source.subject.example)
    if artifact.precision is None and (arguments.calibrate or arguments.max_error is not None):
        warnings.warn(
            "--calibrate and --max-error do nothing in float32; give --precision", stacklevel=1
        )
    signature = artifact.signature
    preprocessing = job.preprocessing
    _warn_of_misfits(signature, None if job.frames else preprocessing, labels)
    artifact = dataclasses.replace(
        artifact,
        preprocessing=preprocessing,
        frames=job.frames,
        labels=labels or source.labels,
        random_weights=source.random_weights,
    )
    model_file.write(artifact, output)

    for side, infos in (("input ", signature.inputs), ("output", signature.outputs)):
        for info in infos:
            print(side, info)
    print(f"wrote {output} ({tqdm.format_sizeof(output.stat().st_size, 'B')})")
    return 0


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
    size = preprocessing.size
    if size and len(inputs) == 1:
        made = (len(preprocessing.mean), *size)
        if any(isinstance(dim, int) and dim != n for dim, n in zip(inputs[0].shape[-3:], made)):
            warnings.warn(
                f"the preprocessing makes images of {made}, but the input is {inputs[0]}; "
                "to run on photographs, change --input-shapes or give --preprocess",
                stacklevel=1,
            )
