"""The C++ example builds as its CMakeLists.txt says, and agrees with `topi-ext run`."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.examples import classifiers

TOLERANCE = 0.03  # pixels may differ from Pillow's by a level or so; scores are about 1
HEADERS = ("/usr/include/stb/stb_image.h", "/usr/include/nlohmann/json.hpp")
pytestmark = pytest.mark.skipif(
    not (shutil.which("cmake") and all(Path(header).exists() for header in HEADERS)),
    reason="needs the packages cmake, libstb-dev and nlohmann-json3-dev",
)


@pytest.fixture(scope="module")
def classify(tmp_path_factory):
    build = tmp_path_factory.mktemp("build")
    include = classifiers.command("include-dir").strip()
    options = [f"-DTOPI_EXT_INCLUDE_DIR={include}", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"]
    subprocess.run(["cmake", "-S", classifiers.EXAMPLES / "cpp", "-B", build, *options], check=True)
    subprocess.run(["cmake", "--build", build, "--parallel", "2"], check=True)

    def run(*arguments):
        command = [build / "classify", *arguments]
        return subprocess.run(command, env={}, capture_output=True, encoding="utf-8", timeout=60)

    return run


@pytest.mark.parametrize(
    "changes",
    [
        {},
        dict(interpolation="bicubic", crop_rounding="floor"),
        dict(resize=[13, 21]),  # the crop pads its height
    ],
    ids=str,
)
def test_it_agrees_with_the_command(classify, changes, tmp_path):
    model = classifiers.saved_classifier(tmp_path, **changes)
    for name, size in {"wide.png": (67, 41), "small.png": (9, 14), "tall.jpg": (40, 55)}.items():
        image = classifiers.photograph(tmp_path / name, *size)
        classes, scores, labels = classifiers.ranking(classify(model, image).stdout.splitlines())
        expected = classifiers.scores_by_the_command(model, image)
        assert scores == pytest.approx([*expected.values()][:5], abs=TOLERANCE)
        assert scores == pytest.approx([expected[number] for number in classes], abs=TOLERANCE)
        assert labels == [classifiers.LABELS[number] for number in classes]


def test_a_failure_is_one_line(classify, tmp_path):
    model = classifiers.saved_classifier(tmp_path, crop=classifiers.SIDE + 1)
    image = classifiers.photograph(tmp_path / "photo.png", 30, 20)
    for arguments, message in [
        ((image, image), "it is not a topi-ext model"),
        ((model, model), f"cannot read {model}"),
        ((model, image), "input 'x' must have shape (1, 3, 16, 16), got (1, 3, 17, 17)"),
    ]:
        result = classify(*arguments)
        (line,) = result.stderr.splitlines()
        assert result.returncode == 1 and message in line
