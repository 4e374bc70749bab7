"""The C ABI, as expressions that a C compiler evaluates against the headers.

Callers allocate every struct and none holds its own size, so no struct may grow.
"""

import re
import tempfile
from pathlib import Path

from tests.tools import ROOT, need_tool, run

INCLUDE = ROOT / "csrc/include"
HEADERS = ("base.h", "matmul.h", "pack.h", "quantize.h")


def evaluate(expressions, header):
    lines = [
        f"#include <archflags_nvfp4/{header}>",
        "#include <stdio.h>",
        "#define IS(value, ...) __builtin_types_compatible_p(__typeof__(value), __VA_ARGS__)",
        "int main(void) {",
        *(f'  printf("%lld\\n", (long long)({each}));' for each in expressions),
        "}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "abi.c").write_text("\n".join(lines))
        run(need_tool("cc"), "-std=c99", f"-I{INCLUDE}", "abi.c", "-o", "abi", cwd=folder)
        values = run(Path(folder, "abi")).stdout.split()
    return dict(zip(expressions, map(int, values), strict=True))


def _expressions(header):
    text = re.sub(r"/\*.*?\*/", "", (INCLUDE / "archflags_nvfp4" / header).read_text(), flags=re.S)
    for name, value in re.findall(r"#define (NVFP4_MAX_\w+) (\d+)", text):
        yield f"{name} >= {value}"
    for name in re.findall(r"#define (NVFP4_\w+)\(", text):
        yield f"{name}(3)"
    prototypes = re.findall(r"^NVFP4_API ([^(]+) (\w+)(\([^)]*\));", text, re.M)
    for result, name, arguments in prototypes:
        yield f"IS({name}, {result}{' '.join(arguments.split())})"
    yield from re.findall(r"(NVFP4_\w+) = \d", text)
    for name, body in re.findall(r"typedef struct (\w+) {(.*?)}", text, re.S):
        yield f"sizeof({name})"
        for kind, field in re.findall(r"\s*([^;]+?)\s+(\w+);", body):
            yield f"offsetof({name}, {field})"
            yield f"IS((({name}*)0)->{field}, {kind})"


def describe():
    return {header: evaluate(list(_expressions(header)), header) for header in HEADERS}
