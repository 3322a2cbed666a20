"""Time a compiled YOLO detector and ultralytics' `predict` in turns, from frame to boxes."""

import argparse
import statistics
import timeit
from pathlib import Path

import torch
from PIL import Image

import relay_frontend as relay
from relay_frontend.pytorch.sources.yolo import import_offline
from relay_frontend.vision.frames import frame_of

_ROUNDS = 7
_CALLS = 3
_FRAME = (1920, 1080)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.yolo", description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a file that you trust: ultralytics loads it")
    parser.add_argument("compiled", type=Path, help="that, compiled with --frames bgr")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    if not arguments.checkpoint.is_file():
        parser.error(f"no such file: {arguments.checkpoint}")
    with Image.open(import_offline().ASSETS / "zidane.jpg") as photograph:
        frame = frame_of(photograph.resize(_FRAME), "bgr")
    from ultralytics import YOLO

    model = relay.load(arguments.compiled, threads=arguments.threads)
    peer = YOLO(arguments.checkpoint)
    calls = {
        "topi-ext": lambda: model(frame)["boxes"],
        "predict": lambda: peer.predict(frame, retina_masks=True, verbose=False)[0].boxes,
    }
    counts = {name: len(call()) for name, call in calls.items()}
    torch.set_num_threads(arguments.threads)  # the first `predict` sets its own
    rounds = [
        [min(timeit.repeat(call, number=1, repeat=_CALLS)) for call in calls.values()]
        for _ in range(_ROUNDS)
    ]
    ours, theirs = map(statistics.median, zip(*rounds))
    for name, seconds in zip(calls, (ours, theirs)):
        print(f"{name}: {seconds * 1e3:.1f} ms, {counts[name]} detections")
    print(f"{theirs / ours:.2f}x the speed of predict")


if __name__ == "__main__":
    main()
