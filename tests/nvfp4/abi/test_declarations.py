"""The Python declarations of the C ABI, against what a compiler makes of the headers."""

import ctypes
import re

import pytest

from archflags_nvfp4._abi import base, experts, library, matmul, pack, quantize
from archflags_nvfp4._abi.library import Status, untyped
from tests.tools import ROOT, need_tool, run

INCLUDE = ROOT / "csrc/include"
HEADERS = sorted(INCLUDE.rglob("*.h"))
TEXT = re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in HEADERS), flags=re.S)

# Describes a type in the words of `describe` below.
DESCRIBE = """
#include <cstdio>
#include <string>
#include <type_traits>

template <class T> std::string struct_name;

template <class T> std::string describe() {
  using Bare = std::remove_cv_t<T>;
  if constexpr (std::is_void_v<T>) return "void";
  else if constexpr (std::is_same_v<Bare, char>) return "char";
  else if constexpr (std::is_pointer_v<T>) return describe<std::remove_pointer_t<T>>() + "*";
  else if constexpr (std::is_class_v<T>) return struct_name<Bare>;
  else if constexpr (std::is_floating_point_v<T>) return "f" + std::to_string(sizeof(T));
  else return (std::is_unsigned_v<T> ? "u" : "i") + std::to_string(sizeof(T));
}

template <class Result, class... Arguments> std::string describe(Result (*)(Arguments...)) {
  return (describe<Result>() + ... + (" " + describe<Arguments>()));
}

void show(const char* name, const std::string& value) { printf("%s=%s\\n", name, value.c_str()); }
void show(const char* name, long long value) { show(name, std::to_string(value)); }
"""


def c_name(struct):
    return "nvfp4" + re.sub("[A-Z]", lambda match: "_" + match[0].lower(), struct.__name__[1:])


def describe(kind):
    """A pattern for the compiler's description. c_void_p stands for any pointer to plain data."""
    if kind is ctypes.c_void_p:
        return r"(void|[iuf]\d)\*"
    if kind is ctypes.c_char_p:
        return r"char\*"
    if issubclass(kind, ctypes.Structure):
        return c_name(kind)
    if issubclass(kind, ctypes._Pointer):
        return describe(kind._type_) + r"\*"
    return f"{'i' if kind(-1).value < 0 else 'u'}{ctypes.sizeof(kind)}"


def declared():
    facts = {
        "NVFP4_ABI_VERSION": library.ABI_VERSION,
        "NVFP4_EXPERT_ROWS": experts.EXPERT_ROWS,
        "NVFP4_MAX_GROUPS": matmul.MAX_GROUPS,
        "NVFP4_QUANTIZE_WORKSPACE_BYTES(3)": quantize.workspace_bytes(3),
    }
    plain = [("", values) for values in (library.Status, base.Dtype, experts.Activation)]
    for prefix, values in *plain, ("LAYOUT_", base.Layout):
        facts |= {f"NVFP4_{prefix}{value.name}": value.value for value in values}
    for module in base, experts, matmul, pack, quantize:
        for struct in vars(module).values():
            for field, kind in getattr(struct, "_fields_", ()):
                name = c_name(struct)
                facts[f"sizeof({name})"] = ctypes.sizeof(struct)
                facts[f"offsetof({name}, {field})"] = getattr(struct, field).offset
                facts[f"describe<decltype({name}::{field})>()"] = describe(kind)
    for name, kinds in library.PROTOTYPES.items():
        facts[f"describe(decltype(&{name})())"] = " ".join(map(describe, kinds))
    return facts


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The value of a C++ expression for each thing that the headers declare."""
    structs = dict(re.findall(r"typedef struct (\w+) \{(.*?)\}", TEXT, re.S))
    macros = re.findall(r"^#define (NVFP4_(?!API)\w+)(\(?)", TEXT, re.M)
    asked = [name + ("(3)" if takes_argument else "") for name, takes_argument in macros]
    asked += re.findall(r"(NVFP4_\w+) =", TEXT)
    for name, body in structs.items():
        asked.append(f"sizeof({name})")
        for field in re.findall(r"(\w+);", body):
            asked += f"offsetof({name}, {field})", f"describe<decltype({name}::{field})>()"
    functions = re.findall(r"^NVFP4_API [^(;]*?(\w+)\(", TEXT, re.M)
    asked += [f"describe(decltype(&{name})())" for name in functions]
    lines = [f'#include "{path}"' for path in HEADERS] + [DESCRIBE, "int main() {"]
    lines += [f'struct_name<{name}> = "{name}";' for name in structs]
    lines += [f'show("{expression}", {expression});' for expression in asked] + ["}"]
    program = tmp_path_factory.mktemp("abi") / "facts"
    compiler = need_tool("g++"), "-std=c++17", "-I", INCLUDE, "-o", program, "-xc++", "-"
    run(*compiler, input="\n".join(lines))
    return dict(line.split("=") for line in run(program).stdout.splitlines())


def differences(compiled):
    ours = declared()
    shared = ours.keys() & compiled.keys()
    unequal = {name for name in shared if not re.fullmatch(str(ours[name]), compiled[name])}
    return unequal | (ours.keys() ^ compiled.keys())


def test_every_struct_enum_macro_and_prototype_is_declared_as_the_headers_have_it(compiled):
    assert compiled["offsetof(nvfp4_call, stream)"] == "8"
    assert differences(compiled) == set()


def test_a_wrong_declaration_is_seen(compiled, monkeypatch):
    class CCall(ctypes.Structure):
        _fields_ = (("device", ctypes.c_int64), *base.CCall._fields_[1:])

    monkeypatch.setattr(quantize, "CCall", CCall)
    monkeypatch.delitem(library.PROTOTYPES, "nvfp4_pack")
    assert differences(compiled) == {
        "describe<decltype(nvfp4_call::device)>()",
        "describe(decltype(&nvfp4_pack)())",
    }


@pytest.mark.parametrize("kind", [base.CCall, matmul.CGemmArgs, matmul.CLinearArgs])
def test_a_packer_gives_the_bytes_of_its_struct(kind):
    values = [
        field(*range(at, at + 7))
        if field is base.CTensor
        else (1 << 8 * ctypes.sizeof(field) - 2) + at
        for at, (_, field) in enumerate(kind._fields_)
    ]
    plain = [value if isinstance(value, int) else bytes(value) for value in values]
    assert base.packer(kind)(*plain) == bytes(kind(*values))


def test_an_untyped_function_takes_bytes_and_returns_the_status(library):
    linear, call = untyped("nvfp4_linear"), bytes(base.CCall())
    assert linear(call, bytes(matmul.CLinearArgs())) == Status.OK  # an empty product
    assert linear(call, bytes(matmul.CLinearArgs(m=-1))) == Status.INVALID_ARGUMENT
