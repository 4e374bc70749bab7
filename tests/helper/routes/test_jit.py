"""`load` and `load_inline`, with real compilers. For speed, most sources avoid torch's headers."""

import sys
from pathlib import Path

import pytest

from archflags import ArchError, Source, _machine
from tests.helper.builds import counted, images, kernels, script, write
from tests.tools import ROOT, run

torch = pytest.importorskip("torch")

MODULE = """
#include <Python.h>
#include "value.h"
#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "demo"};
PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "value", VALUE + HOPPER);
  return module;
}
"""


@pytest.fixture
def jit(nvcc, tmp_path, monkeypatch):
    from archflags import cpp_extension
    from archflags._routes import jit
    from tests.helper.routes.run_setup import stand_in_for_cuda

    if not torch.version.cuda:
        home, variables = stand_in_for_cuda(tmp_path / "stubs")
        monkeypatch.setattr("torch.utils.cpp_extension.CUDA_HOME", home)
        monkeypatch.setenv("LIBRARY_PATH", variables["LIBRARY_PATH"])
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "o'brien, my arch"))
    jit._versions.clear()
    return cpp_extension


@pytest.fixture
def runtime_path(nvcc):
    """A CUDA build of torch has loaded the runtime already."""
    return [f"-Wl,--as-needed,-rpath,{folder}" for folder in _machine.toolkit_folders(nvcc).lib]


def test_load_rebuilds_for_a_new_list_and_not_otherwise(jit, runtime_path, tmp_path, monkeypatch):
    write(tmp_path, {"main.cpp": MODULE, "value.h": "#define VALUE 10", **kernels("a", "b")})
    hopper = Source(tmp_path / "b.cu", "wgmma", define="HOPPER", define_absent="HOPPER=0")

    def load(arch_list):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", arch_list)
        sources = [tmp_path / "main.cpp", tmp_path / "a.cu", hopper]
        return jit.load("demo", sources, extra_ldflags=runtime_path)

    def times():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*o")}

    first, second = load("9.0"), load("8.0")
    assert (first.value, images(first.__file__)) == (11, counted("sm_90 sm_90a"))
    assert (second.value, images(second.__file__)) == (10, counted("sm_80"))
    before = times()
    assert load("9.0").__file__ == first.__file__ and times() == before

    write(tmp_path, {"value.h": "#define VALUE 20"})
    load("9.0")
    changed = sorted(
        path.name.split("-")[-1] for path, time in times().items() if time != before[path]
    )
    assert changed == ["demo.so", "main.cpp.o"]


def test_another_toolkit_has_its_own_build(jit, nvcc, tmp_path, monkeypatch):
    write(tmp_path, kernels("a"))
    for release in ("13.0", "13.1"):
        version = f'[ "$1" = --version ] && echo "release {release}," && exit'
        wrapper = script(
            tmp_path / "nvcc", f'{version}\n[ "$1" = --help ] && exec {nvcc} --help\nfalse'
        )
        monkeypatch.setenv("PYTORCH_NVCC", str(wrapper))
        sys.modules["archflags._routes.jit"]._versions.clear()
        with pytest.raises(RuntimeError, match="Error building extension 'demo'"):
            jit.load("demo", tmp_path / "a.cu", default="9.0")
    assert len(list(tmp_path.glob("*/demo/demo-*"))) == 2


def test_inline_text_that_fails_a_proof_is_not_loaded(jit, runtime_path, tmp_path):
    stub = "#include <archflags/variant.h>\n__global__ void idle(int*) {}\nconst int entry = 1;\n"
    row = Source(stub + "ARCHFLAGS_EXPORT_VARIANT(entry);", "wgmma", op="op", variant="sm90")
    with pytest.raises(ArchError, match="op:sm90: idle in sm_90a"):
        jit.load_inline("demo", "", row, no_implicit_headers=True, default="9.0")
    assert not list(tmp_path.rglob("demo.so"))


@pytest.mark.slow
def test_a_relocatable_program(jit, tmp_path):
    files = {
        "a.cu": "__device__ int callee() { return 1; }\nint main() {}",
        "b.cu": "__device__ int callee(); __global__ void caller(int* out) { *out = callee(); }",
    }
    sources = [write(tmp_path, files) / "a.cu", Source(tmp_path / "b.cu", "fp4_cvt")]
    options = {"is_python_module": False, "is_standalone": True, "default": "9.0;12.0"}
    program = jit.load("demo", sources, extra_cuda_cflags=["-rdc=true -O2"], **options)
    run(program)
    assert images(Path(program).with_name("dlink.o")) == counted("sm_90 sm_120f")


@pytest.mark.slow
def test_load_inline_binds_functions(jit, runtime_path):
    code = "__global__ void kernel(int* p) { *p = 1; }\nint answer() { return 42; }"
    module = jit.load_inline(
        "demo",
        "#include <pybind11/pybind11.h>\nint answer();",
        [Source(code, "wgmma")],
        functions={"answer": 'It says "42".'},
        with_pytorch_error_handling=False,
        no_implicit_headers=True,
        extra_ldflags=runtime_path,
        default="9.0",
    )
    assert module.answer() == 42 and 'It says "42".' in module.answer.__doc__


@pytest.fixture
def hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("it needs a GPU of compute capability 9.0")


@pytest.mark.gpu
def test_load_with_a_wgmma_source_on_hopper(jit, hopper):
    folder = ROOT / "examples/setup_py/csrc"
    sources = [
        folder / "ops.cpp",
        Source(folder / "matmul_sm90.cu", requires="wgmma", op="matmul", variant="sm90"),
        Source(folder / "matmul_portable.cu", op="matmul", variant="portable"),
        Source(folder / "fp4.cu", requires="fp4_cvt", define="HAVE_FP4"),
    ]
    assert images(jit.load("tile", sources, is_python_module=False)) == counted("sm_90a sm_90a")
    a, b = (torch.randn(rows, 16, dtype=torch.half, device="cuda") for rows in (64, 8))
    product, variant = torch.ops.tile.matmul(a, b)
    torch.testing.assert_close(product, (a.double() @ b.double().T).float())
    assert variant == "sm90"


@pytest.mark.gpu
def test_load_inline_with_a_wgmma_source_on_hopper(jit, hopper):
    code = """
__global__ void kernel(float* p) { asm volatile("wgmma.fence.sync.aligned;"); p[threadIdx.x] = 7; }
void fill(torch::Tensor x) { kernel<<<1, 128>>>(x.data_ptr<float>()); }
"""
    declaration = "void fill(torch::Tensor);"
    module = jit.load_inline("inlined", declaration, Source(code, "wgmma"), functions="fill")
    module.fill(x := torch.zeros(128, device="cuda"))
    assert x.tolist() == [7] * 128
