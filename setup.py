"""The one step that pyproject.toml cannot state: building the C runtime, for each architecture."""

import runpy
import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithRuntime(build_py):
    def run(self) -> None:
        super().run()
        root = Path(__file__).absolute().parent
        building = runpy.run_path(str(root / "schedules/host/native/building.py"))
        for architecture in building["ARCHITECTURES"]:
            folder = building["built"](architecture)
            if not self.editable_mode:
                copy = Path(self.build_lib, folder.relative_to(root))
                shutil.copytree(folder, copy, dirs_exist_ok=True)


setup(cmdclass={"build_py": BuildWithRuntime})
