"""Photographs and videos whose right answers are plain, and ways to run the command on them."""

import os
import signal
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import msgspec
import numpy as np
from PIL import Image

from relay_frontend.cli import main

COLOURS = ("red", "lime", "blue")


def photograph(name, colour="red", size=(20, 16)):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(name)


def album(count=6, folder="in"):
    """Their names."""
    names = [f"{folder}/{number:04}.png" for number in range(count)]
    for number, name in enumerate(names):
        photograph(name, COLOURS[number % 3])
    return names


def video(name, images, times=None, codec="libx264", prepare=lambda stream: None, **options):
    """`times` are in milliseconds."""
    with av.open(f"file:{name}", "w", options=options) as container:
        stream = container.add_stream(codec, 25)
        stream.width, stream.height = images[0].size
        stream.pix_fmt = "yuv444p" if stream.width % 2 else "yuv420p"
        if times:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        prepare(stream)
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_image(image)
            if times:
                frame.pts, frame.time_base = times[number], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def flashes(count):
    return [Image.new("RGB", (32, 16), COLOURS[number % 3]) for number in range(count)]


def played(name):
    with av.open(f"file:{name}") as container:
        return [(frame.time, frame.to_image()) for frame in container.decode(video=0)]


def lines_in(name="r.jsonl"):
    """By a reader that refuses NaN and halves of characters."""
    return list(map(msgspec.json.decode, Path(name).read_bytes().splitlines()))


def run(model, *words, status=0):
    """The lines that r.jsonl then has."""
    assert main(["run", f"{model}.tvm", "-o", "r.jsonl", "-i", *words]) == status
    return lines_in()


def refusal(capsys, *words):
    """Its message. It must have changed nothing."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = contents()
    capsys.readouterr()
    assert main(["run", *words]) == 1
    assert contents() == before
    return capsys.readouterr().err.splitlines()[-1]


def winners(lines):
    return [line["top"][0]["label"] for line in lines]


def started(*words, **streams):
    command = [sys.executable, "-m", "relay_frontend.cli", "run", *words]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # A shell's background job ignores Ctrl-C, and its children would too.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, env=environment, **{"stderr": subprocess.PIPE} | streams)
    finally:
        signal.signal(signal.SIGINT, before)


def is_near(colour, expected, levels=12):
    return np.abs(np.subtract(colour, expected)).max() <= levels
