"""archflags.cpp_extension, in real setuptools builds."""

import os
import sys
import tarfile
from pathlib import Path

import pytest
import setuptools

from archflags import Source, _machine
from tests.helper.build.runtime import Runtime
from tests.helper.builds import (
    build_extension,
    copy_example,
    counted,
    images,
    kernels,
    path_without_nvcc,
    script,
    write,
)
from tests.tools import ROOT, run

torch = pytest.importorskip("torch")

SETUP = """
from setuptools import setup
from archflags import Source
from archflags.cpp_extension import BuildExtension, CUDAExtension
builder = BuildExtension.with_options(use_ninja={ninja}, no_python_abi_suffix=True)
setup(
    name="demo",
    ext_modules=[CUDAExtension("demo", {arguments})],
    cmdclass={{"build_ext": builder}},
)
"""
both_builders = pytest.mark.parametrize("ninja", [True, False], ids=["ninja", "distutils"])


def project(folder, arguments, ninja=True, files=None):
    setup = SETUP.format(arguments=arguments, ninja=ninja)
    return write(folder, {"setup.py": setup, **kernels("a", "b"), **(files or {})})


@pytest.fixture
def plan():
    """Plan an extension in this process, which saves importing torch again."""
    from archflags import cpp_extension

    return lambda *args, **kwargs: cpp_extension._plan(cpp_extension.CUDAExtension(*args, **kwargs))


@pytest.mark.gpu
def test_the_example_on_a_gpu(nvcc, tmp_path):
    """test_routes.py builds it with no GPU."""
    example = copy_example("setup_py", tmp_path)
    build_extension(example, "native;10.0")
    first = "sm90" if torch.cuda.get_device_capability() == (9, 0) else "portable"
    for disabled, variant in ((None, first), ("matmul:sm90", "portable")):
        result = run(sys.executable, "-m", "tile", cwd=example, env={"ARCHFLAGS_DISABLE": disabled})
        assert f"{variant} gave the right product" in result.stdout


@both_builders
def test_a_changed_list_rebuilds_what_it_affects(nvcc, tmp_path, ninja):
    sources = '["host.cpp", "a.cu", Source("b.cu", requires="wgmma", define="HAVE_B")]'
    host = {"host.cpp": "static_assert(HAVE_B && MINE);"}
    demo = project(tmp_path, f"{sources}, extra_compile_args=['-DMINE']", ninja, host)

    def compiled():
        return {path.stem: path.stat().st_mtime_ns for path in demo.rglob("*.o")}

    assert "b.cu  sm_90a" in build_extension(demo, "9.0")
    assert images(demo / "demo.so") == counted("sm_90 sm_90a")
    before = compiled()
    build_extension(demo, "8.0,9.0")
    assert images(demo / "demo.so") == counted("sm_80 sm_90 sm_90a")
    assert [name for name, time in compiled().items() if time != before[name]] == ["a"]


def test_an_injected_gencode_stops_the_link_check(nvcc, tmp_path):
    demo = project(tmp_path, '["a.cu"]', ninja=False)
    injected = {"NVCC_APPEND_FLAGS": "-gencode=arch=compute_80,code=sm_80"}
    output = build_extension(demo, "12.0f", env=injected, check=False)
    assert "is planned for sm_120f, but" in output and "Traceback" not in output
    assert not list(demo.glob("build/lib*/demo.so"))
    build_extension(demo, "12.0f")
    assert images(demo / "demo.so") == counted("sm_120f")


# Leaves half of the output whose name ends in $STOP_AT, and then acts as Ctrl-C does.
INTERRUPTING_COMPILER = """
for word; do
  case "$previous $word" in
    "-o "*"$STOP_AT") echo half > "$word"; kill -INT "-$GROUP"; exit 130;;
  esac
  previous=$word
done
exec g++ "$@"
"""


@pytest.mark.parametrize(
    ("ninja", "output"),
    [
        (False, "host.o"),
        pytest.param(True, "host.o", marks=pytest.mark.slow),
        pytest.param(True, "demo.so", marks=pytest.mark.slow),
    ],
)
def test_an_interrupted_build_is_followed_by_a_working_one(nvcc, tmp_path, ninja, output):
    demo = project(tmp_path, '["host.cpp", "a.cu"]', ninja, {"host.cpp": ""})
    # A group of its own keeps the signal from the tests, which may themselves be ignoring it.
    prologue = (
        "import os, signal; os.setpgid(0, 0); os.environ['GROUP'] = str(os.getpid())\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)"
    )
    write(demo, {"setup.py": prologue + (demo / "setup.py").read_text()})
    compiler = script(tmp_path / "bin/interrupting-g++", INTERRUPTING_COMPILER)
    stopped = build_extension(demo, "9.0a", env={"CXX": compiler, "STOP_AT": output}, check=False)
    assert stopped.endswith("interrupted\n") and "Traceback" not in stopped
    build_extension(demo, "9.0a", env={"CXX": compiler, "STOP_AT": "nothing"})
    assert images(demo / "demo.so") == counted("sm_90a")


@pytest.mark.parametrize("ninja", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_device_linking(nvcc, tmp_path, ninja):
    files = {
        "a.cu": "__device__ int callee() { return 1; }",
        "b.cu": "__device__ int callee(); __global__ void caller(int* out) { *out = callee(); }",
    }
    arguments = """["a.cu", Source("b.cu", requires="fp4_cvt")], dlink=True,
        extra_compile_args={"nvcc": ["-rdc=true"], "nvcc_dlink": ["-dlto"]},  # as a CUDA torch adds
        extra_link_args=["-Wl,--no-undefined"]"""
    demo = project(tmp_path, arguments, ninja, files)
    build_extension(demo, "9.0;12.0")
    assert images(next(demo.rglob("dlink.o"))) == counted("sm_90 sm_120f")


@pytest.mark.slow
def test_torchs_own_builder_cannot_build_a_source_by_accident(nvcc, tmp_path):
    demo = project(tmp_path, '[Source("a.cu", archs="9.0a")]')
    text = (demo / "setup.py").read_text()
    swapped = "from torch.utils.cpp_extension import BuildExtension\nbuilder ="
    (demo / "setup.py").write_text(text.replace("builder =", swapped))
    assert "use-BuildExtension-from-archflags" in build_extension(demo, "9.0", check=False)


def test_the_one_line_case_with_torchs_own_classes(nvcc, tmp_path):
    setup = """
import archflags
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extension = CUDAExtension("demo", ["a.cu"], extra_compile_args={"nvcc": archflags.gencode_flags()})
setup(name="demo", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""
    demo = project(tmp_path, None, files={"setup.py": setup})
    # torch would refuse this list, and cannot see through an nvcc that is a wrapper script.
    toolkit = Path(_machine.toolkit_bin(nvcc))
    build_extension(
        demo, "9.0a, 12.0f;", env={"PATH": f"{toolkit}{os.pathsep}{os.environ['PATH']}"}
    )
    assert images(next(demo.glob("demo*.so"))) == counted("sm_90a sm_120f")


def test_metadata_and_an_sdist_need_no_nvcc_gpu_or_valid_list(tmp_path):
    example = copy_example("setup_py", tmp_path)
    env = {**path_without_nvcc(tmp_path / "bin"), "PYTHONPATH": ROOT, "TORCH_CUDA_ARCH_LIST": "?"}
    run(sys.executable, "setup.py", "egg_info", "sdist", cwd=example, env=env)
    with tarfile.open(next(example.glob("dist/*.tar.gz"))) as sdist:
        packed = {os.path.basename(name) for name in sdist.getnames()}
    assert packed > {path.name for path in (example / "csrc").iterdir()}


def test_flags_of_the_users_own(plan, capsys):
    own = {"extra_compile_args": {"nvcc": ["-gencode", "arch=compute_80,code=sm_80"]}}
    assert plan("demo", ["a.cu"], **own) is None
    assert "does not use the arch list" in capsys.readouterr().err
    with pytest.raises(ValueError, match="has Source objects, but it sets -gencode"):
        plan("demo", [Source("a.cu")], **own)


def test_a_missing_toolkit_is_named(plan, monkeypatch):
    monkeypatch.setattr("torch.utils.cpp_extension.CUDA_HOME", None)
    monkeypatch.setattr(_machine, "find_nvcc", lambda: None)
    with pytest.raises(ValueError, match=r"set CUDA_HOME|needs a CUDA build of torch"):
        plan("demo", ["a.cu"], extra_compile_args=["-march=native", "-I/x/archflags"])


def test_shared_launchers_and_a_call_into_a_source_that_is_left_out(nvcc, tmp_path):
    shared = """
template <class T> __global__ void kernel(T* p) { *p = 1; }
template <class T> __attribute__((noinline)) void fill(T* p) { kernel<<<1, 1>>>(p); }
"""
    files = {
        "a.cu": shared + 'extern "C" int a(int* p) { return fill(p), 0; }',
        "b.cu": shared + 'extern "C" int b(int* p) { return fill(p), 0; }',
        "host.cpp": 'extern "C" int b(int*); int call() { return b(nullptr); }',
    }
    sources = '["host.cpp", "a.cu", Source("b.cu", requires="wgmma", define="HAVE_B")]'
    demo = project(tmp_path, f"{sources}, extra_link_args=['-Wl,--as-needed']", False, files)
    build_extension(demo, "9.0")
    calls = Runtime(tmp_path).call([demo / "demo.so"], "ab")
    assert [call.events[0].images for call in calls] == ["sm_90", "sm_90a"]
    output = build_extension(demo, "8.0", check=False)
    assert (
        "b.cu is left out, but other code calls its b. Put the calls under #ifdef HAVE_B" in output
    )


# The subclass is of a common kind: it knows each extension by the thread that builds it.
STRANGER = """
import threading
from setuptools import setup
from archflags import Source
from archflags.cpp_extension import BuildExtension, CUDAExtension

class ByThread(BuildExtension):
    names, lock = {}, threading.Lock()

    def build_extension(self, extension):
        with self.lock:
            if not self.names:
                original = self.compiler.compile
                def compile(sources, **options):
                    print("compiling for", self.names[threading.get_ident()])
                    return original(sources, **options)
                self.compiler.compile = compile
            self.names[threading.get_ident()] = extension.name
        super().build_extension(extension)

sources = [
    "host.cpp",
    Source("a.cu", gpus="8.x", define=["OLD", "TILE=64"]),
    Source("a.cu", requires="wgmma", define={"STAGES": 3}),
    Source("b.cu", min_cuda="99.0", define="NEW", define_absent="NEW=0"),
]
setup(
    name="demo",
    ext_modules=[
        CUDAExtension("demo", sources, default="8.0;9.0", ptx="newest"),
        CUDAExtension("plain", ["b.cu"], default="8.0", ptx="newest"),
        CUDAExtension("fp4", [Source("b.cu", "fp4_cvt")], default="8.0", optional=True),
    ],
    cmdclass={"build_ext": ByThread.with_options(no_python_abi_suffix=True)},
)
"""


def unusual_toolkit(nvcc, folder):
    """Headers only under targets/, as in conda, and no libcudart.so, as on PyPI."""
    real = _machine.toolkit_folders(nvcc)
    target = folder / "targets/any"
    (target / "lib").mkdir(parents=True)
    (target / "include").symlink_to(real.include[0])
    runtime = next(path for each in real.lib for path in Path(each).glob("libcudart.so.*"))
    (target / "lib" / runtime.name).symlink_to(runtime)
    settings = f'#$ INCLUDES="-I{target}/include"\n#$ LIBRARIES= "-L{target}/lib"'
    dry_run = f"[ \"$1\" = --dryrun ] && echo '{settings}' && exit"
    script(folder / "bin/nvcc", f'{dry_run}\necho "$@" >> "$0.log"\nexec "{nvcc}" "$@"')
    return folder


def test_a_strangers_project(nvcc, tmp_path):
    host = "#include <cuda_runtime_api.h>\nstatic_assert(OLD && TILE == 64 && STAGES == 3 && !NEW);"
    demo = project(tmp_path, None, files={"setup.py": STRANGER, "host.cpp": host})
    toolkit = unusual_toolkit(nvcc, tmp_path / "toolkit")
    script(tmp_path / "home/bin/nvcc", f'[ "$1" = --version ] && exec "{nvcc}" --version')
    env = {"CUDA_HOME": tmp_path / "home", "PYTORCH_NVCC": f"env {toolkit}/bin/nvcc"}
    output = build_extension(demo, None, "--parallel=2", env=env)
    assert images(demo / "demo.so") == counted("sm_80 sm_90a")
    assert images(demo / "plain.so") == counted("sm_80 compute_80")
    assert "fp4 is optional, and is not built: every source is left out" in output
    assert output.count("compiling for demo") == 1 and not (demo / "fp4.so").exists()
    assert "a.cu" in (toolkit / "bin/nvcc.log").read_text()


@pytest.mark.slow
def test_a_gencode_that_a_subclass_gives_one_source_is_noticed(nvcc, tmp_path):
    one_by_one = """
                def compile(sources, extra_postargs, **options):
                    own = {**extra_postargs, "nvcc": ["-gencode=arch=compute_86,code=sm_86"]}
                    each = {s: own if s == "b.cu" else extra_postargs for s in sources}
                    return [original([s], extra_postargs=each[s], **options)[0] for s in sources]
                self.compiler.compile = compile"""
    setup = STRANGER.replace("\n                self.compiler.compile = compile", one_by_one)
    setup = setup.replace('"demo", sources,', '"demo", ["a.cu", "b.cu"],')
    output = build_extension(project(tmp_path, None, files={"setup.py": setup}), "9.0", check=False)
    assert "general code is planned for sm_90 compute_90, but" in output and "b.o has" in output


def test_an_extension_with_nothing_to_build_is_refused(nvcc, plan, monkeypatch):
    monkeypatch.setattr("torch.utils.cpp_extension.CUDA_HOME", str(Path(nvcc).parent.parent))
    with pytest.raises(ValueError, match=r"every source is left out of demo .* requires wgmma"):
        plan("demo", [Source("a.cu", "wgmma", op="op", variant="sm90")], default="8.0")
    monkeypatch.setenv("PYTORCH_NVCC", "ccache /nowhere/nvcc")
    with pytest.raises(ValueError, match=r"PYTORCH_NVCC is .* runs no program"):
        plan("demo", ["a.cu"])


def test_torch_is_given_the_toolkit_that_it_does_not_find(nvcc, plan, tmp_path, monkeypatch):
    wheel = script(tmp_path / "nvidia/cu13/bin/nvcc", f'exec "{nvcc}" "$@"')
    for name, value in path_without_nvcc(tmp_path / "bin").items():
        monkeypatch.setenv(name, value or "")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.utils.cpp_extension.CUDA_HOME", None)
    assert plan("demo", ["a.cu"], default="9.0").toolkit.nvcc == str(wheel)


def test_one_setup_py_serves_rocm_too(plan, monkeypatch, capsys):
    from archflags.cpp_extension import CUDAExtension

    monkeypatch.setattr("torch.version.hip", "7.0")
    monkeypatch.setattr("torch.utils.cpp_extension.CUDAExtension", setuptools.Extension)
    sources = [
        "host.cpp",
        Source("any.cu", prefer="f", define="ANY"),
        Source("fp4.cu", "fp4_cvt", define="FP4", define_absent="FP4=0"),
        Source("sm80.cu", archs="8.0+PTX", op="op", variant="sm80"),
    ]
    extension = CUDAExtension("demo", sources)
    assert (extension.sources, extension.extra_compile_args) == (["host.cpp", "any.cu"], [])
    assert sorted(extension.define_macros) == [("ANY", "1"), ("FP4", "0")]
    assert plan("demo", sources) is None
    assert "fp4.cu  left out: it requires NVIDIA's fp4_cvt" in capsys.readouterr().err
    with pytest.raises(ValueError, match="is required, but torch is built for ROCm"):
        plan("demo", [Source("a.cu", gpus="9.0", required=True)])
    with pytest.raises(ValueError, match="row of a dispatch table"):
        plan("demo", [Source("a.cu", op="op", variant="portable")])
