"""Show what a compiled model takes, gives and needs, without loading any of its code."""

import argparse
import json
from pathlib import Path
from typing import Any

EXAMPLE = "  topi-ext inspect resnet50.tvm --json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a compiled model")
    parser.add_argument("--json", action="store_true", help="print one JSON object, for programs")


def main(arguments: argparse.Namespace) -> int:
    from relay_frontend.cli.files.inspection import facts_of

    facts = facts_of(arguments.file)
    print(json.dumps(facts, indent=2) if arguments.json else _table(facts))
    return 0


def _table(facts: dict[str, Any]) -> str:
    from tabulate import tabulate
    from tqdm import tqdm

    from relay_frontend.runtime.signature import TensorInfo

    rows = [
        (side, str(TensorInfo(**info)))
        for side in ("input", "output")
        for info in facts[f"{side}s"]
    ]
    for name, (least, most) in facts["ranges"].items():
        rows.append(("size", f"{name} from {least}" + f" to {most}" * (most is not None)))
    for target in facts["targets"]:
        rows += [("target", _target(target)), ("precision", _precision(target["precision"]))]
    sizes = (f"{part} {tqdm.format_sizeof(size, 'B')}" for part, size in facts["bytes"].items())
    rows += [
        ("preprocessing", json.dumps(facts["preprocessing"]) if facts["preprocessing"] else "none"),
        *[("frames", facts["frames"])] * bool(facts["frames"]),
        ("labels", str(len(facts["labels"])) if facts["labels"] else "none"),
        *[("weights", "random: the results mean nothing")] * facts["random_weights"],
        ("on disk", ", ".join(sizes)),
        ("versions", f"format {facts['format_version']}, TVM {facts['tvm_version']}"),
    ]
    # A file's own text must not steer the terminal.
    shown = [(label, text if text.isprintable() else repr(text)) for label, text in rows]
    return tabulate(shown, tablefmt="plain", disable_numparse=True)


def _target(target: dict[str, Any]) -> str:
    names = ", ".join([*target["gpus"], f"{target['cpu']} ({target['architecture']})"])
    verdict = {None: "", True: "; can run here", False: "; cannot run here"}[target["runs_here"]]
    return f"{target['kind']}: {names}; {target['kernels']} kernels{verdict}"


def _precision(precision: dict[str, Any]) -> str:
    counts = ", ".join(f"{name} in {n} layers" for name, n in precision["layers"].items())
    error = precision["error"]
    return (counts or "float32") + ("" if error is None else f"; measured error {error:.3g}")
