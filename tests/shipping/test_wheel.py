"""The wheel, away from the checkout, beside only the packages that it requires."""

import importlib.metadata
import platform
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement

from relay_frontend.extras import naming_extras
from schedules.host.native import building
from schedules.records.history import History
from tests.shipping import stored
from tests.shipping.emulation import ROOT

PACKAGES = ("relay_frontend", "schedules", "topi_ext", "tune_logs")
TOPI_EXT = "importlib.metadata.entry_points(group='console_scripts')['topi-ext'].load()()"
TORCH = "this needs torch; install it with: pip install 'topi-ext[torch]'"
TUNE = "this needs xgboost; install it with: pip install 'topi-ext[tune]'"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")  # setuptools leaves its work beside the source
    for name in (*PACKAGES, "tests", "benchmarks"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, capture_output=True, check=True)
    return zipfile.ZipFile(next(source.glob("dist/*.whl")))


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    wheel.extractall(site)
    link_requirements(next(importlib.metadata.distributions(path=[str(site)])), site)

    def run(code, *arguments):
        command = [sys.executable, "-E", "-S", "-c", code, *arguments]
        return subprocess.run(command, cwd=site, capture_output=True, text=True, timeout=300)

    return run


def link_requirements(distribution, site):
    for requirement in map(Requirement, distribution.requires or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            installed = importlib.metadata.distribution(requirement.name)
            for name in {file.parts[0] for file in installed.files} - {".."}:
                if not (site / name).exists():
                    (site / name).symlink_to(installed.locate_file(name))
            link_requirements(installed, site)


def test_it_holds_the_code_and_the_logs_and_no_more(wheel):
    files = (path for name in PACKAGES for path in (ROOT / name).rglob("*"))
    suffixes = (".py", ".pyi", ".jsonl", ".c", ".h", ".def")
    wanted = {str(path.relative_to(ROOT)) for path in files if path.suffix in suffixes}
    runtimes = (building.built(architecture) for architecture in building.ARCHITECTURES)
    wanted |= {str(path.relative_to(ROOT)) for folder in runtimes for path in folder.iterdir()}
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted


def test_each_package_of_the_torch_extra_is_named_with_it():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["optional-dependencies"]["torch"]):
        with pytest.raises(ModuleNotFoundError, match=r"topi-ext\[torch\]"), naming_extras():
            raise ModuleNotFoundError(name=requirement.name)


def test_running_needs_no_extra(python):
    folder = stored.FOLDERS[-1]
    model = folder / f"classifier-{platform.machine()}.tvm"
    script = f"import importlib.metadata; {TOPI_EXT}"
    result = python(script, "run", model, "--inputs", folder / "photograph.png", "--print-top")
    assert (result.returncode, result.stderr) == (0, "") and "cat" in result.stdout


def test_each_command_says_what_to_install(python):
    advice = {
        "compile torchvision:resnet18 -o model.tvm": TORCH,
        "verify torchvision:resnet18": TORCH,
        "summary torchvision:resnet18": TORCH,
        "tune torchvision:resnet18 --trials 1 -o log.jsonl": TUNE,
    }
    script = f"""
import importlib.metadata, os, sys
import tvm  # once for all, and nothing of ours

for command in sys.argv[1:]:
    if os.fork() == 0:
        sys.argv[1:] = command.split()
        {TOPI_EXT}
        sys.exit()
    print("status", os.waitstatus_to_exitcode(os.wait()[1]), file=sys.stderr)
"""
    wanted = "".join(f"topi-ext: error: {text}\nstatus 1\n" for text in advice.values())
    assert python(script, *advice).stderr == wanted


def test_the_rest_works_or_says_what_to_install(python):
    result = python("""
import relay_frontend as relay, schedules, topi_ext, tvm
from schedules.records.history import History

x = tvm.te.placeholder((1, 3, 8, 8))
schedules.build([x, topi_ext.im2col(x, 3)])
print(len(History.of(None).best), "shipped records")
for line in [*(f"relay.{name}" for name in relay.__all__), "relay.frontend.from_pytorch",
             "relay.compile(abs, ())", "relay.autotvm.tune",
             "from relay_frontend.pytorch import functional"]:
    try:
        exec(line)
    except ModuleNotFoundError as error:
        print(line.split(".")[-1], error)
""")
    needing = ("output_shape_for", "register_output_shape", "from_pytorch")
    assert result.stdout.splitlines() == [
        f"{len(History.of(None).best)} shipped records",
        *(f"{name} {TORCH}" for name in needing),
        f"compile(abs, ()) {TORCH}",
        f"tune {TUNE}",
        f"pytorch import functional {TORCH}",
    ], result.stderr
    assert History.of(None).best
