"""`topi-ext run` on a folder and on a video, against what decoding and inference allow.

    python -m benchmarks.many_inputs resnet18.tvm photographs/ [--video clip.mp4] [--memory]

The bound is the cores over the CPU time that one input takes, read and run on one thread by a
plain loop. The command's rate is from its start to its end, less a run that has nothing to do.
They take turns, and need an idle machine.
Without --video, it makes one at 1080p that pans over the photographs.
"""

import argparse
import contextlib
import io
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

import relay_frontend as relay
from relay_frontend import cli
from relay_frontend.cli.running.heap import keep_freed_memory
from relay_frontend.runtime.model import runner_of
from schedules.host import cores

TARGET = 0.85
_MEMORY_COUNTS = (1000, 10_000)
_FRAMES_A_SCENE = 30
_PEAK = (  # not getrusage, whose peak starts at that of the parent process
    "import atexit, re; from relay_frontend.cli.__main__ import console; "
    "atexit.register(lambda: print(re.search(r'VmHWM:\\s*(\\d+)', "
    "open('/proc/self/status').read())[1])); console()"
)


def linked(photographs: list[Path], count: int, folder: Path) -> Path:
    folder.mkdir()
    for number, path in zip(range(count), itertools.cycle(photographs)):
        (folder / f"{number:06}.jpg").symlink_to(path.resolve())
    return folder


def filmed(photographs: list[Path], count: int, path: Path) -> Path:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast"})
        stream.width, stream.height = 1920, 1080
        for number in range(count):
            scene, step = divmod(number, _FRAMES_A_SCENE)
            if not step:
                image = Image.open(photographs[scene % len(photographs)]).convert("RGB")
                wide = np.asarray(image.resize((1920 + 8 * _FRAMES_A_SCENE, 1080)))
            pixels = np.ascontiguousarray(wide[:, 8 * step : 8 * step + 1920])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def from_folder(model: Any, folder: Path) -> Iterator[np.ndarray]:
    return map(model.preprocess, sorted(folder.iterdir()))


def from_video(model: Any, path: Path) -> Iterator[np.ndarray]:
    order = runner_of(model).artifact.frames
    reformatter = av.video.reformatter.VideoReformatter()
    with av.open(str(path)) as container:
        container.streams.video[0].thread_count = 1
        for frame in container.decode(video=0):
            pixels = reformatter.reformat(frame, format=f"{order or 'rgb'}24", threads=1)
            array = pixels.to_ndarray()
            yield array if order else model.preprocess(Image.fromarray(array))


def plain_loop(model: Any, inputs: Iterator[np.ndarray]) -> tuple[float, float, list[Any]]:
    """The CPU seconds of decoding and of inference, and each input's best class if it has one."""
    running, best = 0.0, []
    start = time.process_time()
    for pixels in inputs:
        before = time.process_time()
        first, *_ = runner_of(model).run([pixels])
        running += time.process_time() - before
        best.append(int(first.argmax()) if first.shape[:-1] == (1,) else None)
    return time.process_time() - start - running, running, best


def clocks() -> np.ndarray:
    """Seconds: on the wall, of this process's CPU time, and of the whole machine's."""
    user, nice, system, *_, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    busy = (user + nice + system + stolen) / os.sysconf("SC_CLK_TCK")
    return np.array([time.perf_counter(), time.process_time(), busy])


def command(*words: object) -> np.ndarray:
    start = clocks()
    with contextlib.redirect_stderr(io.StringIO()) as said:
        if cli.main(["run", *map(str, words)]):
            raise SystemExit(said.getvalue())
    return clocks() - start


def race(
    arguments: argparse.Namespace, source: Path, read: Callable[..., Any], results: Path
) -> bool:
    model = relay.load(arguments.model, threads=1)
    streams = ["--streams", arguments.streams] * bool(arguments.streams)
    words = [arguments.model, "-i", source, "-o", results, *streams]
    idle = [arguments.model, "-i", results.with_name("one"), "-o", results.with_name("one.jsonl")]
    command(*idle)
    shares = []
    for _ in range(arguments.rounds):
        decoding, running, best = plain_loop(model, read(model, source))
        results.unlink(missing_ok=True)
        seconds, own, busy = command(*words) - command(*idle)
        lines = list(map(json.loads, results.read_text().splitlines()))
        tops = [line["top"][0]["class"] for line in lines if "top" in line]
        if len(lines) != len(best) or (tops and tops != best):
            raise SystemExit(f"WRONG: the lines for {source.name} differ from the plain loop's")
        share = (decoding + running) / cores.default_count() / seconds
        shares.append(share)
        print(
            f"  decoding {decoding / len(best) * 1e3:.1f} ms, inference "
            f"{running / len(best) * 1e3:.1f} ms; run takes {own / len(best) * 1e3:.1f} ms of CPU "
            f"and gives {len(best) / seconds:.1f} a second, {share:.0%}; "
            f"other processes took {max(0, busy - own) / seconds:.2f} cores"
        )
    share = statistics.median(shares)
    print(f"{source.name}: {share:.0%} on {cores.default_count()} cores (target {TARGET:.0%})")
    return share >= TARGET


def memory(model: Path, photographs: list[Path], scratch: Path) -> None:
    for count in _MEMORY_COUNTS:
        folder = linked(photographs, count, scratch / str(count))
        words = ["run", model, "-i", folder, "-o", scratch / f"{count}.jsonl"]
        peak = int(subprocess.check_output([sys.executable, "-c", _PEAK, *map(os.fspath, words)]))
        print(f"{count:,} photographs: peak {peak * 1024 / 1e6:.1f} MB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="a compiled model that takes photographs")
    parser.add_argument("photographs", type=Path, help="a folder of JPEGs")
    parser.add_argument("--video", type=Path)
    parser.add_argument("--count", type=int, default=300, help="of photographs, and of frames")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--streams", type=int)
    parser.add_argument("--memory", action="store_true", help="measure the peak memory instead")
    arguments = parser.parse_args()
    found = sorted(arguments.photographs.rglob("*"))
    photographs = [path for path in found if path.suffix.lower() in (".jpg", ".jpeg")]
    if not photographs:
        parser.error(f"{arguments.photographs} has no JPEGs")
    keep_freed_memory()  # as the command does; the plain loop gains by it too
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if arguments.memory:
            memory(arguments.model, photographs, scratch)
            return 0
        linked(photographs, 1, scratch / "one")
        folder = linked(photographs, arguments.count, scratch / "folder")
        video = arguments.video or filmed(photographs, arguments.count, scratch / "1080p.mp4")
        contests = [(folder, from_folder), (video, from_video)]
        met = [race(arguments, *contest, scratch / "results.jsonl") for contest in contests]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
