"""Each launch reaches the images of its own source, and C++ keeps its meaning."""

import os
import shutil
import struct
import sys

import pytest

from archflags import ArchError, Source
from archflags._build.elf import Elf
from archflags._build.isolate import isolate, launch
from archflags._build.launchers import SUFFIX
from tests.helper.build.by_hand import Project
from tests.helper.builds import write
from tests.tools import ROOT, need_tool, run

GENERAL, NARROW = "sm_80 sm_90", "sm_90a"

PLAIN = """
#pragma once
#define OUTLINE __attribute__((noinline))
template <class T> void fill(T*);
template <class T> void only_narrow(T*);
inline int launches;
inline int& counter() { static int count; return count; }
inline void helper() {}
struct Op { virtual int run(float*) = 0; };
template <class T> struct Error { T code; };
"""
SHARED = """
#include "plain.h"
template <class T> __global__ void kernel(T* p) { *p = 1; }
static __global__ void static_kernel(float* p) { *p = 2; }
static __constant__ float table[4];
template <class T> __device__ T variable;

template <class T> OUTLINE void fill(T* p) { ++launches, ++counter(), kernel<<<1, 1>>>(p); }
template <class T> OUTLINE void nested(T* p) { fill(p); }
inline OUTLINE void fill_static(float* p) { static_kernel<<<1, 1>>>(p); }
inline OUTLINE void set_table(float* p) { cudaMemcpyToSymbol(table, p, 4); }
template <class T> OUTLINE void set_variable(T* p) { cudaMemcpyToSymbol(variable<T>, p, 4); }
template <class T> OUTLINE void by_pointer(T* p) { static auto k = kernel<T>; k<<<1, 1>>>(p); }
template <class T> OUTLINE void configure_once(T* p) {
  static auto once = cudaFuncSetAttribute(kernel<T>, cudaFuncAttributeMax, 1);
  if (once == cudaSuccess) kernel<<<1, 1>>>(p);
}
template <class T> OUTLINE void fail(T* p) { fill(p); throw Error<int>{7}; }
template <class T> struct Fill : Op {
  OUTLINE Fill() {}
  int run(float* p) override { return kernel<<<1, 1>>>(p), 0; }
};
struct Pool { int uses = 0; OUTLINE Pool(float* p) { configure_once((char*)p); } };
inline OUTLINE Pool& pool(float* p) { static Pool one(p); return one; }

#define JOIN(a, b) a##_##b
#define NAMED(a, b) JOIN(a, b)
#define ENTRY(name, ...) extern "C" int NAMED(ME, name)(float* p) { __VA_ARGS__; return 0; }
ENTRY(template, nested(p))
ENTRY(static, fill_static(p))
ENTRY(table, set_table(p))
ENTRY(variable, set_variable(p))
ENTRY(pointer, by_pointer(p))
ENTRY(virtual, Op* volatile op = new Fill<int>; op->run(p))
ENTRY(once, configure_once((int*)p))
ENTRY(pool, return ++pool(p).uses)
ENTRY(throw, fail(p))
Op* NAMED(ME, make)() { return new Fill<int>; }
bool NAMED(ME, is_fill)(Op* op) { return dynamic_cast<Fill<int>*>(op); }
void* NAMED(ME, helper)() { return (void*)helper; }
"""
FILES = {
    "plain.h": PLAIN,
    "shared.cuh": SHARED,
    "general.cu": '#define ME general\n#include "shared.cuh"\ntemplate void fill(float*);',
    "narrow.cu": """
#define ME narrow
#include "shared.cuh"
template <class T> void only_narrow(T* p) { fill(p); }
template void only_narrow(float*);
""",
    "host.cpp": """
#include "plain.h"
extern "C" int narrow_throw(float*);
Op* narrow_make();
bool general_is_fill(Op*);
void *general_helper(), *narrow_helper();
extern "C" int host_count(float*) { return 10 * launches + counter(); }
extern "C" int host_catch(float* p) {
  try { return narrow_throw(p); } catch (const Error<int>& error) { return error.code; }
}
extern "C" int host_cast(float*) { return general_is_fill(narrow_make()); }
extern "C" int host_same(float*) { return general_helper() == narrow_helper(); }
extern "C" int host_explicit(float* p) { return only_narrow(p), 0; }
""",
    "caller.cpp": '#include "plain.h"\nextern "C" int call(float* p) { return fill(p), 0; }',
}
WAYS = ["template", "static", "table", "variable", "pointer", "virtual", "once"]


def both(text):
    return {f"{name}.cu": f"#define ME {name}\n{text}" for name in ("general", "narrow")}


def project(folder, files, arch_list="8.0;9.0", flags=(), **options):
    write(folder, files)
    general = [folder / n for n in files if n.endswith((".cu", ".cpp")) and n != "narrow.cu"]
    sources = [Source(folder / "narrow.cu", requires="wgmma"), *general]
    return Project(folder, arch_list, sources, flags, **options)


@pytest.fixture(
    scope="module",
    params=[
        "-O0",
        "-O3",  # as CMake's Release has it
        "-O2 -static-global-template-stub=false",  # as CUDA 12 has it
        pytest.param("-O2 -g -Xcompiler=-fvisibility-inlines-hidden", marks=pytest.mark.slow),
        pytest.param("-O0 -ccbin=clang++", marks=pytest.mark.slow),
        pytest.param("-O2 -ccbin=clang++", marks=pytest.mark.slow),
    ],
)
def shared(request, nvcc, tmp_path_factory):
    if "clang" in request.param:
        need_tool("clang++")
    return project(tmp_path_factory.mktemp("shared"), FILES, flags=request.param.split()).compile()


def assert_own_images(runtime, libraries):
    names = [f"{source}_{way}" for source in ("narrow", "general") for way in WAYS]
    for name, call in zip(names, runtime.call(libraries, names), strict=True):
        [event] = call.events
        assert event.images == (NARROW if name.startswith("narrow") else GENERAL), name
        assert event.configured == name.endswith("once")


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
@pytest.mark.parametrize("order", ["narrow.o general.o", "general.o narrow.o"])
def test_each_launch_reaches_its_own_images(shared, runtime, capsys, order, linker):
    need_tool(f"ld.{linker}")
    linked = shared.link_and_check(f"{order} host.o", f"-fuse-ld={linker}", "-Wl,--gc-sections")
    assert_own_images(runtime, [linked])
    assert capsys.readouterr().err == ""


def test_across_a_static_library(shared, runtime):
    shared.archive("general.a", "general.o")
    assert_own_images(runtime, [shared.link_and_check("narrow.o host.o general.a")])


def test_across_shared_libraries(shared, runtime):
    names = ("narrow", "general")
    assert_own_images(runtime, [shared.link(f"{name}.o", output=f"{name}.so") for name in names])


def test_variables_singletons_types_and_plain_functions_stay_single(shared, runtime):
    expected = {
        "narrow_template": 0,
        "general_template": 0,
        "host_count": 22,
        "narrow_pool": 1,
        "general_pool": 2,
        "host_catch": 7,
        "host_cast": 1,
        "host_same": 1,
    }
    calls = runtime.call([shared.link_and_check("narrow.o general.o host.o")], expected)
    assert [call.result for call in calls] == list(expected.values())


def test_other_sources_call_an_explicit_instantiation_by_name(shared, runtime):
    linked = shared.link_and_check("general.o narrow.o host.o caller.o")
    calls = runtime.call([linked], ["host_explicit", "call"])
    assert [call.events[0].images for call in calls] == [NARROW, GENERAL]


def test_a_call_by_name_that_would_lose_gpus_is_refused(shared):
    with pytest.raises(ArchError) as error:
        shared.link_and_check("narrow.o general.o caller.o")
    assert (
        "void fill<float>(float*): caller.o would use the copy of narrow.o (sm_90a), which unlike "
        "that of general.o (sm_80 sm_90) does not load on 8.0, 8.6"
    ) in str(error.value)
    assert "extern template" in str(error.value) and not (shared.folder / "demo.so").exists()


def test_isolating_again_changes_nothing(shared):
    path = shared.folder / "general.o"
    before = path.read_bytes()
    isolate(str(path))
    assert path.read_bytes() == before and SUFFIX.encode() in before


DOUBTFUL = """
template <class T> __global__ void kernel(T* p) { *p = 1; }
template <class T> __attribute__((noinline)) void fill(T* p) { kernel<<<1, 1>>>(p); }
template <class T> __forceinline__ void configure(T* p) {
  static bool done;
  if (!done) done = !cudaFuncSetAttribute(kernel<T>, cudaFuncAttributeMax, 1);
}
template <class T> bool ready;
__forceinline__ void configure_too(float* p) {
  if (!ready<float>) ready<float> = true, configure(p);
}
__forceinline__ void* entry_point(float* p) { static void* found = p; return found; }
inline void (*hook)(float*) = fill<float>;
extern "C" int ME(float* p) { return configure_too(p), fill(p), hook(p), !entry_point(p); }
"""


@pytest.fixture(scope="module")
def raw(nvcc, tmp_path_factory):
    """Objects as nvcc writes them, and as own_*.o isolated."""
    raw = project(tmp_path_factory.mktemp("raw"), both(DOUBTFUL), flags=["-O2"])
    raw.compile(isolated=False)
    for name in ("general", "narrow"):
        isolate(shutil.copy(raw.folder / f"{name}.o", f"{raw.folder}/own_{name}.o"))
    return raw


def test_the_check_refuses_objects_that_were_not_isolated(raw, runtime):
    [call] = runtime.call([raw.link("narrow.o general.o")], ["general"])
    assert call.events[0].images == NARROW  # the fault is real, and the mock sees it
    with pytest.raises(ArchError) as error:
        raw.link_and_check("narrow.o general.o")
    assert (
        "void fill<float>(float*): general.o (sm_80 sm_90) would use the copy of narrow.o (sm_90a)"
    ) in str(error.value)


def test_what_cannot_be_both_single_and_separate_is_named(raw, capsys):
    with pytest.raises(ArchError, match=r"hook: own_general\.o .* copy of own_narrow\.o"):
        raw.link_and_check("own_narrow.o own_general.o")
    raw.link_and_check("own_general.o own_narrow.o")
    warning = capsys.readouterr().err
    assert "configure<float>(float*)::done: own_general.o" in warning and "found" not in warning
    assert "ready<float>: own_general.o" in warning


def test_a_specialization_that_no_header_declares_is_named(raw, capsys):
    write(
        raw.folder,
        {"special.cpp": "template <class T> void fill(T*);template <> void fill(float*) {}"},
    )
    run(need_tool("g++"), "-c", "special.cpp", cwd=raw.folder)
    raw.link_and_check("own_general.o own_narrow.o special.o")
    assert (
        "fill<float>(float*): own_general.o (sm_80 sm_90) and special.o" in capsys.readouterr().err
    )


def test_a_truncated_object_is_refused(raw, tmp_path):
    (tmp_path / "half.o").write_bytes((raw.folder / "general.o").read_bytes()[:-900])
    with pytest.raises(ArchError, match=r"half\.o is truncated"):
        isolate(str(tmp_path / "half.o"))


def test_the_object_keeps_its_time_and_a_caches_copy_its_bytes(raw, tmp_path):
    cached, path = tmp_path / "cached.o", tmp_path / "linked.o"
    shutil.copy(raw.folder / "general.o", cached)
    os.link(cached, path)
    isolate(str(path))
    assert path.stat().st_mtime_ns == cached.stat().st_mtime_ns
    assert cached.read_bytes() == (raw.folder / "general.o").read_bytes() != path.read_bytes()


def test_the_launcher_passes_on_failures_and_other_outputs(tmp_path):
    assert launch(["sh", "-c", "exit 3", "-o", str(tmp_path / "a.o")]) == 3
    assert launch(["sh", "-c", 'echo text > "$1"', "-o", str(tmp_path / "a.ptx")]) == 0
    assert (tmp_path / "a.ptx").read_text() == "text\n"


def test_the_launcher_starts_without_the_rules():
    code = "import sys, archflags._build.isolate; print(*sys.modules)"
    assert not {"archflags._rules.plan", "json"} & {
        *run(sys.executable, "-S", "-c", code, cwd=ROOT).stdout.split()
    }


def test_an_object_with_more_sections_than_16_bits_count(tmp_path):
    lines = [
        f'.section .text.f{n},"axG",@progbits,f{n},comdat\n.weak f{n}\nf{n}: .byte 0'
        for n in range(33_000)
    ]
    write(tmp_path, {"many.s": "\n".join(lines) + "\n"})
    run(need_tool("as"), "many.s", "-o", "many.o", cwd=tmp_path)
    data = (tmp_path / "many.o").read_bytes()
    assert struct.unpack_from("<H", data, 60) == (0,)
    elf = Elf(data, "many.o")
    last = len(elf.symbols) - 1
    (tmp_path / "many.o").write_bytes(elf.renamed({last: "renamed"}, {last}))
    *_, new, old = run(need_tool("readelf"), "-sW", tmp_path / "many.o").stdout.splitlines()
    section = str(elf.symbols[last].section)
    assert int(section) > 65_535
    assert (new.split()[-2:], old.split()[-2:]) == ([section, "renamed"], [section, "f32999"])


CUB = """
#include <cub/util_device.cuh>
extern "C" int ME(float*) { int version = 0; return wrapped::cub::PtxVersion(version), version; }
"""
THRUST = """
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/fill.h>
struct Workspace { thrust::device_vector<float> data{9, 1.f}; int uses = 0; };
inline __attribute__((noinline)) Workspace& workspace() { static Workspace one; return one; }
template <class T> __attribute__((noinline)) void fill(T* p) {
  thrust::fill_n(thrust::device, p, 9, 1);
}
extern "C" int ME(float* p) { return workspace(), fill(p), ++workspace().uses; }
"""


def test_cub_caches_a_ptx_version_for_each_set_of_images(nvcc, runtime, tmp_path, capsys):
    """With a namespace of the project's own, as torch has, CUB's names lack the architectures."""
    flags = ["-O2", "-DCUB_WRAPPED_NAMESPACE=wrapped"]
    cub = project(tmp_path, both(CUB), flags=flags).compile()
    calls = runtime.call([cub.link_and_check("narrow.o general.o")], ["narrow", "general"])
    assert [call.result for call in calls] == [900, 800]
    assert capsys.readouterr().err == ""  # its empty kernel is no stub


@pytest.mark.slow
def test_thrust(nvcc, runtime, tmp_path, capsys):
    """For 9.0 and 9.0a Thrust's names are the same."""
    thrust = project(tmp_path, both(THRUST), "9.0", ["-O3"]).compile()
    calls = runtime.call([thrust.link_and_check("narrow.o general.o")], ["narrow", "general"])
    assert [(c.events[-1].images, c.result) for c in calls] == [("sm_90a", 1), ("sm_90", 2)]
    assert capsys.readouterr().err == ""
