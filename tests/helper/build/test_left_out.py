"""A call into a source that was left out is found at build time."""

import pytest

from archflags import ArchError, Source
from archflags._build.check import check_build
from tests.helper.build.by_hand import Project
from tests.helper.builds import write

FP4 = """
#include <string>
// void commented(int) {}
void declared(int);
namespace ops::fp4 {
__global__ void __launch_bounds__(32) kernel(int*) {}
std::string quantize(int* p, int n = sizeof(int)) noexcept(false) {
  if (called(n)) { declared(n); }
}
}
extern "C" int plain_c(void) { return 0; }
template <> void specialised<float>(float*) {}
#if 1
template void instantiated<Box<int>>(Box<int>*);
#endif
auto Codec::encode(int) const -> int { return 0; }
void silu(int) {}
"""
CALLS = {
    "ops::fp4::quantize": "namespace ops::fp4 { std::string quantize(int*, int); }|quantize(0, 0)",
    "plain_c": 'extern "C" int plain_c();|plain_c()',
    "specialised": "template <class T> void specialised(T*);|specialised<float>(0)",
    "instantiated": "template <class T> void instantiated(T*);|instantiated<int>(0)",
    "Codec::encode": "struct Codec { int encode(int) const; };|Codec().encode(0)",
}
# Functions of other libraries, which the source only mentions.
INNOCENT = [
    "void commented(int);|commented(0)",
    "void declared(int);|declared(0)",
    "bool called(int);|called(0)",
    "namespace at { void silu(int); }|at::silu(0)",
]


def project(folder, calls, files=None, **declared):
    declarations, uses = zip(*(call.split("|") for call in calls), strict=True)
    host = "\n".join(["#include <string>", *declarations, "namespace ops::fp4 { void use() {"])
    files = {"host.cpp": host + "".join(f"{use};" for use in uses) + "}}", **(files or {})}
    write(folder, {"fp4.cu": FP4, **files})
    sources = [Source(folder / "fp4.cu", requires="fp4_cvt", **declared)]
    return Project(folder, "9.0", [*sources, *(folder / name for name in files)]).compile()


def test_it_names_the_source_each_function_and_the_macro(nvcc, tmp_path):
    demo = project(tmp_path, [*CALLS.values(), *INNOCENT], define="HAVE_FP4")
    with pytest.raises(ArchError, match=r"fp4\.cu is left out.*#ifdef HAVE_FP4") as error:
        demo.link_and_check("host.o")
    assert [name for name in CALLS if name not in str(error.value)] == []
    assert not [n for n in ("commented", "declared(", "called", "silu") if n in str(error.value)]


def test_a_fallback_from_another_library_will_do(nvcc, tmp_path, capsys):
    fallback = {"fallback.cpp": 'extern "C" int plain_c() { return 1; }'}
    demo = project(tmp_path, [CALLS["plain_c"]], fallback)
    demo.link("fallback.o", output="libfallback.so")
    demo.link_and_check("host.o", f"-L{tmp_path}", "-lfallback", "-Wl,-rpath,$ORIGIN")
    demo.link_and_check("host.o fallback.o")
    assert capsys.readouterr().err == ""

    demo.archive("demo.a", "host.o")  # its user may supply one
    check_build(demo.build.manifest, [tmp_path / "host.o"], tmp_path / "demo.a")
    assert "calls its plain_c. Give its declaration a macro" in capsys.readouterr().err
