import pytest
from tvm.target import Target, codegen

from schedules.targets import features_of, parse_target

SKYLAKE = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "skylake-avx512"}


@pytest.mark.parametrize(
    "target", ["llvm -mtriple=x86_64-linux-gnu  --mcpu=skylake-avx512", SKYLAKE, Target(SKYLAKE)]
)
def test_every_spelling(target):
    assert "avx512f" in features_of(parse_target(target))


@pytest.mark.parametrize("target", ["llvm", Target("llvm"), "llvm -mcpu=native"])
def test_plain_llvm_is_this_cpu(target):
    assert parse_target(target).attrs["mcpu"] == codegen.llvm_get_system_cpu()


def test_a_cpu_may_name_a_host():
    assert str(parse_target(Target("llvm", host="llvm"))) == str(parse_target(Target("llvm")))
    plain = {"kind": "llvm", "mtriple": "x86_64-linux-gnu"}
    for target in (Target(SKYLAKE, host=plain), Target(plain, host=SKYLAKE)):
        assert parse_target(target).attrs["mcpu"] == "skylake-avx512"
    with pytest.raises(ValueError, match="of the same architecture"):
        parse_target(Target(SKYLAKE, host={"kind": "llvm", "mtriple": "aarch64-linux-gnu"}))


def test_mattr_adds_and_removes_features():
    features = features_of(
        parse_target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell -mattr=+avx512f,-bmi2")
    )
    assert "avx512f" in features and "bmi2" not in features


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("", "empty"),
        ("opencl", "unknown target 'opencl'"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx51", "did you mean 'skylake-avx512'"),
        ("llvm -mcup=haswell", "'-mcup=haswell' is not an option"),
        ("llvm -mtriple=riscv64-linux-gnu", "riscv64"),
        ("llvm -libs=cblas", "remove -libs"),
        ("llvm -num-cores=many", "many"),
        ({"kind": "llvm", "colour": "red"}, "colour"),
    ],
)
def test_bad_targets(target, message):
    with pytest.raises(ValueError, match=message):
        parse_target(target)


def test_relays_spellings():
    target = parse_target("llvm -keys=cpu -link-params=0 -mcpu=core-avx2 -num-cores 4")
    assert (target.attrs["mcpu"], target.attrs["num-cores"]) == ("core-avx2", 4)
    assert parse_target("nvidia/nvidia-t4").attrs["arch"] == "sm_75"
