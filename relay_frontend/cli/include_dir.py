"""Print the folder of topi_ext.h, by which a C or C++ program runs a compiled model."""

import argparse

from schedules.host.native.building import INCLUDE

EXAMPLE = '  cc app.c -I"$(topi-ext include-dir)" -ldl'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def main(arguments: argparse.Namespace) -> int:
    print(INCLUDE)
    return 0
