"""`python -m benchmarks.serving [PART ...]`. Engines take turns, and medians are shown."""

import contextlib
import functools
import statistics
import sys
import tempfile
import time
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

import relay_frontend as relay
from benchmarks import cases, race
from benchmarks.serving import contestants
from benchmarks.serving.client import Client, started

_OURS, _PEERS = "topi-ext", ("ONNX Runtime", "OpenVINO")
_IMAGE, _VECTOR = (1, 3, 224, 224), (8,)
_TURNS = 7
_SHARING = 4  # processes


class _Negation(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return -x


class Benchmark:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._client = Client(folder)
        self._saved = functools.cache(self._save)

    def overhead(self) -> None:
        """A call of a model that does next to nothing (targets: 2 from C, 10 from Python)."""
        folder = self._saved("negation")
        commands = {e: contestants.command("calls", e, folder, _VECTOR) for e in (_OURS, *_PEERS)}
        commands["topi-ext from C"] = self._client.command("calls", folder / "model.tvm", _VECTOR)
        for engine, seconds in _in_turns(commands).items():
            print(f"  {engine}: {seconds * 1e6:.2f} microseconds")

    def start(self) -> None:
        """To ResNet-50's first answer; the peers' imports are not counted (target: a third)."""
        folder = self._saved("resnet50")
        times: dict[str, list[float]] = {engine: [] for engine in ("a C program", *_PEERS)}
        for _ in range(_TURNS):
            begin = time.perf_counter()
            with started(self._client.command("calls", folder / "model.tvm", _IMAGE)):
                times["a C program"].append(time.perf_counter() - begin)
            for peer in _PEERS:
                with started(contestants.command("loading", peer, folder, _IMAGE)) as process:
                    times[peer].append(process.first)
        ours, *theirs = medians = list(map(statistics.median, times.values()))
        for engine, seconds in zip(times, medians):
            print(f"  {engine}: {seconds * 1e3:.0f} ms")
        print(f"  {ours / min(theirs):.2f} of the faster peer's")

    def disk(self) -> None:
        """What ResNet-50's file adds to its packed weights (target: under 2 MB)."""
        path = self._saved("resnet50") / "model.tvm"
        with zipfile.ZipFile(path) as archive:
            weights = archive.getinfo("weights.bin").file_size
        print(f"  {(path.stat().st_size - weights) / 1e6:.2f} MB, to {weights / 1e6:.0f} MB")

    def sharing(self) -> None:
        """Four processes on one mapped ResNet-50, by PSS (target: under 1.5 times one's)."""
        folder = self._saved("resnet50")
        commands = {
            "C": self._client.command("calls", folder / "model.tvm", _IMAGE),
            "Python": contestants.command("mapped", _OURS, folder, _IMAGE),
        }
        for language, command in commands.items():
            with contextlib.ExitStack() as stack:
                processes = [stack.enter_context(started(command))]
                one = processes[0].megabytes()
                processes += [stack.enter_context(started(command)) for _ in range(_SHARING - 1)]
                together = sum(process.megabytes() for process in processes)
            print(f"  {language}: {together:.0f} MB, {together / one:.2f} times {one:.0f} MB")

    def throughput(self) -> None:
        """Images a second in float32, with a stream a core (target: 1.15x OpenVINO's)."""
        for name in ("mobilenet_v2", "resnet50"):
            folder, engines = self._saved(name), (_OURS, "OpenVINO")
            commands = {e: contestants.command("throughput", e, folder, _IMAGE) for e in engines}
            ours, theirs = _in_turns(commands).values()
            print(f"  {name}: {ours:.1f} against {theirs:.1f}, {ours / theirs:.2f}x")

    def endurance(self) -> None:
        """What a C program holds after each million calls, and each thousand opens and closes."""
        for job, name in (("calls", "negation"), ("opens", "convolution")):
            shape = _VECTOR if job == "calls" else _IMAGE
            with started(
                self._client.command(job, self._saved(name) / "model.tvm", shape)
            ) as process:
                for turn in range(1, 4):
                    process.next()
                    print(f"  {job}, {turn}: {process.holdings()}")

    def _save(self, name: str) -> Path:
        module: torch.nn.Module
        if name == "negation":
            module, args = _Negation().eval(), (torch.ones(_VECTOR),)
        elif name == "convolution":
            module, args = torch.nn.Conv2d(3, 8, 3).eval(), (torch.ones(_IMAGE),)
        else:
            case = cases.load(name, 1)
            module, args = case.module, case.args
        (folder := self._folder / name).mkdir()
        model = relay.compile(module, args)
        with torch.no_grad():
            if not race.is_right([model(*args).numpy()], module(*args)):
                raise SystemExit(1)
        model.save(folder / "model.tvm")
        race.export_onnx(module, args, folder / "model.onnx")
        return folder


def _in_turns(commands: Mapping[str, Sequence[str]]) -> dict[str, float]:
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(started(c)) for name, c in commands.items()}
        turns = [[process.next() for process in processes.values()] for _ in range(_TURNS)]
    return dict(zip(processes, map(statistics.median, zip(*turns))))


if __name__ == "__main__":
    parts = ("overhead", "start", "disk", "sharing", "throughput", "endurance")
    if unknown := set(sys.argv[1:]) - set(parts):
        raise SystemExit(f"unknown part {min(unknown)!r}: choose from {', '.join(parts)}")
    with tempfile.TemporaryDirectory() as temporary:
        benchmark = Benchmark(Path(temporary))
        for part in (getattr(benchmark, name) for name in sys.argv[1:] or parts):
            print(part.__doc__)
            part()
