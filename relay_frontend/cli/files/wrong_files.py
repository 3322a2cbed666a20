"""A file that is given in the wrong place is told what it is, and the command that would work."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from relay_frontend.cli import onnx_files
from relay_frontend.cli.files.file_kinds import Found, Kind, identify

_LIBRARIES = ("torchvision:", "timm:", "transformers:")
_ULTRALYTICS = "ultralytics:"
_GRAPHS = (Kind.ONNX, Kind.EXPORTED, Kind.SCRIPT)
_WEIGHTS = (Kind.WEIGHTS, Kind.PUBLISHED)
_SOURCES = (*_GRAPHS, *_WEIGHTS, Kind.ULTRALYTICS, Kind.PICKLED)  # from which a model is compiled

# What stands in a command for what no file tells, and its explanation.
_MODEL = "MODEL"
_STATE = "STATE.pt"
_SHAPES = "SHAPES"
_COMPILED = "FILE.tvm"
_BLANKS = {
    _MODEL: "is its network, such as torchvision:resnet50 or package.module:function",
    _STATE: "is what torch.save(module.state_dict(), ...) writes",
    _SHAPES: 'is such as "x:[1,3,224,224]"',
    _COMPILED: "is a compiled model",
}


def check(arguments: argparse.Namespace, argv: Sequence[str]) -> None:
    """`arguments` were parsed from `argv`. A file that we cannot tell is left to its reader."""
    if hasattr(arguments, "model"):
        _check_model(arguments.model, arguments.weights, list(argv))
        written = [getattr(arguments, name, None) for name in ("output", "plot")]
        if arguments.weights and arguments.weights not in written:  # that is the graver fault
            _check_weights(arguments.model, arguments.weights, list(argv))
    elif hasattr(arguments, "file"):
        _check_compiled(arguments.file, list(argv))
    logs = getattr(arguments, "logs", None) or getattr(arguments, "tuning_records", None)
    for path in logs or ():
        if (found := identify(path)) and found.kind is not Kind.LOG:
            _refuse(path, found, ", not a tuning log", _usual_command(path, found))


def _check_model(model: str, weights: Path | None, argv: list[str]) -> None:
    path = Path(model.removeprefix(_ULTRALYTICS))
    found = None if model.startswith(_LIBRARIES) else identify(path)
    if not found:
        return
    if model.startswith(_ULTRALYTICS) and found.kind in (Kind.ULTRALYTICS, Kind.WEIGHTS):
        return  # its own reader knows more of these
    is_named_as_it_is = onnx_files.is_onnx(path) == (found.kind is Kind.ONNX)
    if found.kind in _GRAPHS and not is_named_as_it_is:
        _refuse_name(path, found)
    if found.kind in _GRAPHS and not model.startswith(_ULTRALYTICS):
        return
    if found.kind is Kind.WEIGHTS and weights and ":" in str(weights) and not weights.exists():
        found = found._replace(model=str(weights))  # the two were swapped
    if found.kind in _SOURCES:
        _refuse(path, found, "", _with_model(argv, model, path, found))
    if found.kind is Kind.COMPILED and argv[0] != "summary":
        fault = f", and {argv[0]} takes the model that it was made from"
        _refuse(path, found, fault, ["run", _spelled(path), "--print-time"], "to run it")
    _refuse(path, found, "", _usual_command(path, found))


def _check_weights(model: str, path: Path, argv: list[str]) -> None:
    found = identify(path)
    if not found or found.kind in _WEIGHTS:
        return
    if found.kind is Kind.PICKLED:
        _refuse(path, found, "", _with_model(argv, model, path, found._replace(model=model)))
    if found.kind in _SOURCES:
        _refuse(path, found, ", not just weights", _with_model(argv, model, path, found))
    _refuse(path, found, ", not weights", _usual_command(path, found))


def _check_compiled(path: Path, argv: list[str]) -> None:
    """For `run` and `inspect`."""
    if str(path).startswith((*_LIBRARIES, _ULTRALYTICS)) and not path.exists():
        weights = ["--pretrained"] if str(path).startswith(_LIBRARIES) else []
        line = shlex.join(["topi-ext", "compile", str(path), *weights, "-o", "model.tvm"])
        raise ValueError(f"{argv[0]} takes a compiled model; make one with: {line}")
    found = identify(path)
    if not found or found.kind is Kind.COMPILED:
        if found and argv[0] == "run" and onnx_files.is_onnx(path):
            _refuse_name(path, found)
        return
    if found.kind is Kind.ONNX and not onnx_files.is_onnx(path):
        _refuse_name(path, found)
    if found.kind is Kind.ONNX and argv[0] == "run":
        return
    command = _usual_command(path, found)
    if found.kind is Kind.ONNX:
        command = ["summary", _spelled(path)]
    elif found.kind in (Kind.ARRAYS, Kind.PICTURE):  # perhaps it was swapped with --inputs
        models = (word for word in argv if identify(Path(word)) == Found(Kind.COMPILED))
        command[1] = next(models, command[1])
    _refuse(path, found, ", not a topi-ext model", command)


def _usual_command(path: Path, found: Found) -> list[str]:
    """What is done with such a file."""
    if found.kind in _SOURCES:
        output = _spelled(Path(f"{path.resolve().stem or 'model'}.tvm"))
        return _with_model(["compile", _MODEL, "-o", output], _MODEL, path, found)
    if found.kind in (Kind.ARRAYS, Kind.PICTURE):
        return ["run", _COMPILED, "--inputs", _spelled(path)]
    return ["log" if found.kind is Kind.LOG else "inspect", _spelled(path)]


def _with_model(argv: list[str], model: str, path: Path, found: Found) -> list[str]:
    """`argv`, with `path` named as its kind must be in place of `model` and its weights."""
    words = {
        Kind.ULTRALYTICS: [f"{_ULTRALYTICS}{path}"],
        Kind.PUBLISHED: [f"transformers:{path}", "--pretrained"],
        Kind.WEIGHTS: [found.model or _MODEL, "--weights", _spelled(path)],
        Kind.PICKLED: [found.model or _MODEL, "--weights", _STATE],
    }.get(found.kind, [_spelled(path)])
    if found.kind is Kind.SCRIPT and not any(_is_option(word, "--input-shapes") for word in argv):
        words += ["--input-shapes", _SHAPES]
    rest = []
    given = iter(argv)
    for word in given:
        if _is_option(word, "--weights"):
            if "=" not in word:
                next(given)
        elif word != "--" and not _is_option(word, "--pretrained"):
            rest.append(word)
    places = [place for place, word in enumerate(rest) if place and word == model]
    place = min(places, key=lambda place: rest[place - 1].startswith("-"))  # not an option's value
    return [*rest[:place], *words, *rest[place + 1 :]]


def _is_option(word: str, option: str) -> bool:
    """It may be cut short, and have its value after an equals sign."""
    name = word.partition("=")[0]
    return len(name) > len("--") and option.startswith(name)


def _spelled(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _refuse_name(path: Path, found: Found) -> NoReturn:
    endings = {Kind.ONNX: ".onnx", Kind.EXPORTED: ".pt2", Kind.COMPILED: ".tvm"}
    renamed = path.with_suffix(endings.get(found.kind, ".pt"))
    raise ValueError(
        f"{path} is {found.kind.value}, but a name must end in .onnx for ONNX alone; "
        f"rename it: {shlex.join(['mv', '-n', _spelled(path), _spelled(renamed)])}"
    )


def _refuse(
    path: Path, found: Found, fault: str, command: list[str], purpose: str = "try"
) -> NoReturn:
    """The command comes last, so that it can be copied."""
    if found.kind is Kind.POINTER:
        fetch = shlex.join(["git", "-C", _spelled(path.parent), "lfs", "pull"])
        raise ValueError(f"{path} is {found.kind.value}, not the file itself; fetch that: {fetch}")
    blanks = " and ".join(f"{word} {_BLANKS[word]}" for word in command if word in _BLANKS)
    advice = f"where {blanks}, {purpose}" if blanks else purpose
    raise ValueError(
        f"{path} is {found.kind.value}{fault}; {advice}: {shlex.join(['topi-ext', *command])}"
    )
