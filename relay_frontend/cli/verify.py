"""Compare a compiled model with PyTorch, and name the first operator that disagrees."""

import argparse

import relay_frontend as relay
from relay_frontend.cli import model_options

EXAMPLE = '  topi-ext verify torchvision:resnet18 --input-shapes "x:[1,3,224,224]"'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_arguments(parser)
    model_options.add_tuning_records(parser)


def main(arguments: argparse.Namespace) -> int:
    source, keywords = model_options.load(arguments)
    report = relay.verify(source.module, **keywords, tuning_records=arguments.tuning_records)
    print(report)
    return 0 if report.ok else 1
