"""List a model's layers with their shapes, parameters and FLOPs, and whether it compiles."""

import argparse
import contextlib

from relay_frontend.cli import model_options

EXAMPLE = '  topi-ext summary torchvision:resnet18 --input-shapes "x:[1,3,224,224]"'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model(parser)


def main(arguments: argparse.Namespace) -> int:
    source, examples = model_options.load_model(arguments, values_matter=False)
    from relay_frontend.pytorch.seeding import is_detector
    from relay_frontend.pytorch.summary import summarize

    with contextlib.ExitStack() as stack:
        if is_detector(source.module):  # torchvision's own code needs the values of its tensors
            from relay_frontend.pytorch.capture.detectors.swaps import traceable_detectors

            stack.enter_context(traceable_detectors())
        print(summarize(source.module, **examples))
    return 0
