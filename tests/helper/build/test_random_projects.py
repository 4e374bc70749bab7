"""Random CMake projects: the binary serves every GPU that the plan serves, and the table no other.

A mock runtime tells which fat binary each launch reaches, and cuobjdump what that holds.
"""

import random
from typing import NamedTuple

import pytest

from archflags import Source
from archflags._choose import choose
from archflags._rules.facts import GPUS
from archflags._rules.gpus import taken_image
from archflags._rules.plan import make_plan
from archflags._rules.target import Image
from tests.helper.builds import INCLUDE, build, cmake_project, configure

ENTRIES = (
    "7.5 8.0 8.0+PTX 8.6 8.9+PTX 9.0 9.0+PTX 9.0a 10.0 10.0a 10.0f 10.3 12.0+PTX 12.0f 12.1 12.1a"
)
NEEDS = [
    {},
    {"requires": "bf16_mma"},
    {"requires": "tma"},
    {"requires": "wgmma"},
    {"requires": "fp4_cvt"},
    {"archs": "8.0 9.0a"},
    {"archs": "10.0f 12.0a"},
]
CHECKED = sorted(gpu for gpu in GPUS if gpu >= 75)
HEADER = """
#define OUTLINE __attribute__((noinline))
template <class T> __global__ void kernel(T* p) { *p = 1; }
static __global__ void static_kernel(float* p) { *p = 2; }
template <class T> OUTLINE void by_template(T* p) { kernel<<<1, 1>>>(p); }
inline OUTLINE void by_inline(float* p) { static_kernel<<<1, 1>>>(p); }
struct Op { virtual void run(float*) = 0; };
struct Fill : Op { void run(float* p) override { kernel<<<1, 1>>>((int*)p); } };
inline void by_vtable(float* p) { Op* volatile op = new Fill; op->run(p); }
"""
VARIANT = "#include <archflags/variant.h>\nconst int entry = 1;\nARCHFLAGS_EXPORT_VARIANT(entry);\n"
# A bit for each GPU on which the table offers the op.
OFFERED = """
#include <archflags/dispatch.h>
extern "C" int offered_NAME(void*) {
  int bits = 0, bit = 0;
  for (int gpu : {GPUS}) bits |= bool(archflags::select<int>("NAME", gpu)) << bit++;
  return bits;
}
"""


class File(NamedTuple):
    name: str
    target: str  # "demo", or "core", a static library that it links
    needs: dict
    is_row: bool
    ways: list
    images: tuple

    def declaration(self):
        if not (self.needs or self.is_row):
            return f"target_sources({self.target} PRIVATE {self.name}.cu)"
        words = [f"{key.upper()} {value}" for key, value in self.needs.items()]
        words += [f"OP {self.name} VARIANT only"] * self.is_row
        command = "archflags_add_kernel" if self.is_row else "archflags_target_sources"
        return f"{command}({self.target} SOURCES {self.name}.cu {' '.join(words)})"

    def text(self):
        calls = "".join(f"by_{way}(p); " for way in self.ways)
        own = f"__global__ void own_{self.name}(float* p) {{ *p = 3; }}\n"
        launches = f"{calls}own_{self.name}<<<1, 1>>>(p);"
        entry = f'extern "C" int {self.name}(float* p) {{ {launches} return 0; }}'
        return f'{VARIANT * self.is_row}#include "shared.cuh"\n{own}{entry}\n'


def draw(seed):
    """A list, and files of which at least two are built with different images."""
    rng = random.Random(seed)
    while True:
        arch_list = ";".join(rng.sample(ENTRIES.split(), rng.randint(2, 3)))
        _, resolved, toolkit = choose(arch_list)
        files = []
        for index in range(rng.randint(2, 4)):
            needs, target = rng.choice(NEEDS), rng.choice(["demo", "demo", "core"])
            [group] = make_plan(resolved, toolkit, [Source("a.cu", **needs)]).groups
            ways = rng.sample(["template", "inline", "vtable"], 2)
            is_row = target == "demo" and rng.random() < 0.4
            files.append(File(f"file{index}", target, needs, is_row, ways, group.fit.images))
        if len({file.images for file in files if file.images}) > 1:
            relocatable = rng.choice(["demo", "core", "demo core"]) if seed % 2 else ""
            return arch_list, files, relocatable, rng.choice(["Debug", "Release"])


def write_project(folder, files, relocatable):
    built = [file.name for file in files if file.images]
    api = [f'extern "C" int {name}(float*); auto* keep_{name} = {name};' for name in built]
    gpus = ", ".join(map(str, CHECKED))
    api += [OFFERED.replace("NAME", f.name).replace("GPUS", gpus) for f in files if f.is_row]
    return cmake_project(
        folder,
        INCLUDE,
        "project(random LANGUAGES CXX CUDA)",
        "set(CMAKE_POSITION_INDEPENDENT_CODE ON)",
        "set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)",
        "add_library(core STATIC empty.cpp)",
        "add_library(demo SHARED api.cpp)",
        "target_link_libraries(demo PRIVATE core)",
        f"set_property(TARGET {relocatable} PROPERTY CUDA_SEPARABLE_COMPILATION ON)",
        *(file.declaration() for file in files),
        files={
            "shared.cuh": HEADER,
            "empty.cpp": "",
            "api.cpp": "\n".join(api),
            **{f"{file.name}.cu": file.text() for file in files},
        },
    )


def gpus_of(names):
    images = [Image.from_name(name) for name in names]
    return {gpu for gpu in CHECKED if taken_image(images, gpu)}


def gpus_that_run(launch):
    if not launch.inputs:
        return gpus_of(launch.images.split())
    has_kernel = {Image.from_name(name): has for name, has in launch.machine_code.items()}
    native = {gpu for gpu in CHECKED if has_kernel.get(taken_image(has_kernel, gpu))}
    ptx = [gpus_of(n for n in names if n.startswith("compute")) for names in launch.inputs]
    return native | set.intersection(*ptx) - gpus_of(launch.machine_code)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 26))]
)
def test_the_binary_serves_what_the_plan_serves(nvcc, runtime, tmp_path, seed):
    arch_list, files, relocatable, kind = draw(seed)
    project = write_project(tmp_path, files, relocatable)
    output = configure(project, arch_list, f"-DCMAKE_BUILD_TYPE={kind}") + build(project)
    library = project / "build/libdemo.so"
    for file in (file for file in files if file.images):
        call, *table = runtime.call([library], [file.name, *[f"offered_{file.name}"] * file.is_row])
        assert len(call.events) == 3
        served = set.intersection(*map(gpus_that_run, call.events))
        lost = gpus_of(map(str, file.images)) - served
        if file.target in relocatable:
            # Only JIT may go, and the build must have said so.
            assert not lost & gpus_of(image.name for image in file.images if not image.ptx)
            assert not lost or "does not reach" in " ".join(output.split())
        else:
            planned = " ".join(sorted(map(str, file.images)))
            assert [launch.images for launch in call.events] == [planned] * 3
        for offered in table:
            gpus = {gpu for bit, gpu in enumerate(CHECKED) if offered.result >> bit & 1}
            assert gpus == gpus_of(map(str, file.images)) - lost
