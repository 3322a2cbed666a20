"""Compare a compiled model with PyTorch, and name the first operator that disagrees."""

import argparse

from relay_frontend.cli import model_options

EXAMPLE = '  topi-ext verify torchvision:resnet18 --input-shapes "x:[1,3,224,224]"'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_arguments(parser)
    model_options.add_tuning_records(parser)


def main(arguments: argparse.Namespace) -> int:
    job = model_options.load_job(arguments)
    from relay_frontend.pytorch.verify.compare import verify_with

    report = verify_with(job.options, job.source.module, **job.examples)
    print(report)
    return 0 if report.ok else 1
