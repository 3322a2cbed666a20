"""Prints the declared minimum of each dependency that users install, as pins for pip."""

import tomllib
from pathlib import Path


def requirements():
    text = (Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8")
    project = tomllib.loads(text)["project"]
    extras = project["optional-dependencies"]
    return [*project["dependencies"], *extras["torch"], *extras["onnx"], *extras["tune"]]


if __name__ == "__main__":
    print("\n".join(requirement.replace(">=", "==") for requirement in requirements()))
