"""List a model's layers with their shapes, parameters and FLOPs, and whether it compiles."""

import argparse

from relay_frontend.cli import model_options

EXAMPLE = '  topi-ext summary torchvision:resnet18 --input-shapes "x:[1,3,224,224]"'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model(parser)


def main(arguments: argparse.Namespace) -> int:
    print(model_options.load_model(arguments, values_matter=False).subject.summary())
    return 0
