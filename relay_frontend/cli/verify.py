"""Compare a compiled model with PyTorch or ONNX Runtime, and name the first wrong operator."""

import argparse

from relay_frontend.cli import model_options

EXAMPLE = '  topi-ext verify torchvision:resnet18 --input-shapes "x:[1,3,224,224]"'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_arguments(parser)
    model_options.add_tuning_records(parser)


def main(arguments: argparse.Namespace) -> int:
    job = model_options.load_job(arguments)
    report = job.model.subject.verify(job.options)
    print(report)
    return 0 if report.ok else 1
