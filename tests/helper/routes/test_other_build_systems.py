"""`archflags plan`, `isolate` and `check`, by themselves and in examples/make."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from archflags import _machine
from tests.helper.builds import copy_example, counted, images, write
from tests.tools import ROOT, need_tool, run

DECLARATIONS = {
    "default": "8.0;9.0",
    "relocatable": True,
    "sources": [
        "main.cpp",
        "kernels.cuh",
        {"sources": "v.cu", "requires": "wgmma", "op": "op", "variant": "sm90", "define": "N=2"},
        {"sources": "v.cu", "op": "op", "variant": "portable"},
        {"sources": ["fp4.cu"], "requires": ["fp4_cvt"], "define_absent": "NO_FP4"},
    ],
}


def test_the_plan_as_json(cli, tmp_path):
    write(tmp_path, {"src/demo.json": "\ufeff" + json.dumps(DECLARATIONS)})
    arguments = ["plan", tmp_path / "src/demo.json", "--cuda=13.0", "--folder", tmp_path / "out"]
    plan = cli(*arguments, "--json").json
    assert plan == json.loads((tmp_path / "out/plan.json").read_text())
    main, sm90, portable, table = plan["compile"]
    assert (main["source"], main["language"]) == (str(tmp_path / "src/main.cpp"), "host")
    assert {"-DN=2", "-DNO_FP4=1"} < set(main["flags"]) < set(sm90["flags"])
    assert (sm90["images"], portable["images"]) == (["sm_90a"], ["sm_80", "sm_90"])
    assert {"-gencode=arch=compute_90a,code=sm_90a", "-rdc=true"} < set(sm90["flags"])
    generated = [portable["source"], table["source"], *sm90["depends"]]
    assert all(Path(path).is_file() for path in generated)
    assert "requires fp4_cvt" in plan["left_out"][0]["reason"]
    assert cli(*arguments, "12.0", "--json").json["left_out"][0]["sources"][0].endswith("v.cu")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not JSON"),
        ("[]", 'it needs "sources"'),
        ('{"source": ["a.cu"]}', "did you mean sources?"),
        ('{"sources": "a.cu"}', "give an array"),
        ("[3]", "a declaration is an object"),
        ('[{"sources": "a.cu", "require": "tma"}]', "did you mean requires?"),
        ('[{"sources": "a.cuh"}]', "has only headers"),
        ('["a b.cu"]', "Make cannot spell"),
    ],
)
def test_bad_declarations(cli, tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(write(tmp_path, {"demo.json": text}))
    status, _, error = cli("plan", "demo.json", "9.0", "--cuda=13.0", "--make")
    assert status == 2 and message in error


def make(project, arch_list, *options):
    home = Path(_machine.toolkit_folders(need_tool("nvcc")).lib[0]).parent
    variables = [f"ARCHFLAGS={sys.executable} -m archflags", f"CUDA_HOME={home}"]
    env = {"TORCH_CUDA_ARCH_LIST": arch_list, "PYTHONPATH": ROOT}
    return run(need_tool("make"), *variables, *options, cwd=project, env=env).stdout


@pytest.fixture(scope="module")
def example(nvcc, tmp_path_factory):
    project = copy_example("make", tmp_path_factory.mktemp("make"))
    make(project, "8.0;12.0")
    return project


def test_the_makefile_example(example):
    assert images(example / "build/demo") == counted("sm_80 sm_120 sm_120f")
    assert "fp4: not built" not in run(example / "build/demo").stdout
    assert " -c " not in make(example, "8.0;12.0")
    assert "code=sm_90" in make(shutil.copytree(example, example.with_name("copy")), "9.0", "-n")


@pytest.mark.gpu
def test_the_makefile_example_on_a_gpu(nvcc, tmp_path):
    project = copy_example("make", tmp_path)
    make(project, "native;12.0f")
    assert "general: no error" in run(project / "build/demo").stdout


def test_check(example, cli, tmp_path):
    plan, linked = example / "build/plan.json", example / "build/demo"
    objects = sorted(example.glob("build/*.o"))
    run(need_tool("ar"), "rcs", tmp_path / "all.a", *objects)
    assert (
        cli("check", plan, *objects)
        == cli("check", plan, tmp_path / "all.a", linked)
        == (0, "", "")
    )

    other = tmp_path / "plan.json"
    cli("plan", example / "demo.json", "9.0;12.0", "--folder", tmp_path)
    status, _, error = cli("check", other, *objects, linked)
    assert status == 1 and "general code is planned for sm_90 sm_120, but" in error
    assert all(path.exists() for path in (*objects, linked))

    status, _, error = cli("check", plan, *(path for path in objects if "general" not in path.name))
    assert status == 1 and "general code has 1 CUDA source(s), but 0" in error

    for arguments, message in [
        (("check", plan, linked), "give the objects"),
        (("check", example / "demo.json", *objects), "is not a plan"),
        (("isolate", tmp_path / "all.a"), "is not an object"),
    ]:
        status, _, error = cli(*arguments)
        assert status == 2 and message in error
