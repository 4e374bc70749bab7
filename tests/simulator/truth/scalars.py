"""One kernel for each scalar instruction form of the library, on edge values and random bits."""

import random
import re

import numpy as np

# Forms by the number of their source operands.
_BY_COUNT = {
    1: """abs.f32 neg.f32 neg.s32 not.b32 brev.b32 popc.b32 clz.b32 bfind.shiftamt.u32 rcp.rn.f32
        cvt.f32.bf16 cvt.f32.f16 cvt.rn.bf16.f32 cvt.rn.f16.f32 cvt.rn.f16x2.e4m3x2 cvt.rn.f32.s32
        cvt.rn.f32.u16 cvt.rn.f32.u32 cvt.rzi.u32.f32 cvt.sat.f32.f32 cvt.s16.s8 cvt.s64.s16
        cvt.s64.s32 cvt.u16.u64 cvt.u32.u16 cvt.u64.u32""",
    2: """add.s16 add.s64 sub.s32 add.rn.f32 sub.rn.f32 mul.rn.f32 div.rn.f32 div.s64 div.u32
        div.u64 rem.s64 rem.u32 max.NaN.f32 max.f32 min.f32 max.s32 max.u64 min.s64 min.u32
        mul.hi.u32 mul.lo.s32 mul.lo.s64 mul.wide.s16 mul.wide.s32 mul.wide.u16 mul.wide.u32
        mul.rn.bf16x2 mul.rn.f16x2 cvt.rn.bf16x2.f32 cvt.rn.f16x2.f32 cvt.rn.satfinite.e4m3x2.f32
        shl.b16 shl.b32 shl.b64 shr.s16 shr.s32 shr.s64 shr.u16 shr.u32 shr.u64 setp.eq.s16
        setp.ge.s64 setp.gt.u64 setp.le.s32 setp.lt.u32 setp.ne.b32 setp.equ.f32 setp.ge.f32
        setp.geu.f32 setp.gt.f32 setp.gtu.f32 setp.le.f32 setp.leu.f32 setp.lt.f32 setp.ltu.f32
        setp.ne.f32""",
    3: """fma.rn.f32 fma.rp.f32 fma.rz.f32 fma.rn.bf16x2 mad.lo.s32 mad.lo.s64 prmt.b32 lop3.b32
        shf.l.wrap.b32 bfe.u32 bfe.s32""",
    4: "bfi.b32",
}
FORMS = {form: count for count, forms in _BY_COUNT.items() for form in forms.split()}
THREADS = 4096

KERNEL = """
.version 8.0
.target sm_90a
.address_size 64
.visible .entry scalar(.param .u64 rows) {{
  .reg .pred %p; .reg .b16 %b16_<5>; .reg .b32 %b32_<5>, %t, %i; .reg .b64 %b64_<5>, %row;
  ld.param.u64 %row, [rows];
  mov.u32 %t, %tid.x;
  mov.u32 %i, %ctaid.x;
  mad.lo.s32 %i, %i, 256, %t;
  mul.wide.u32 %b64_0, %i, 40;
  add.s64 %row, %row, %b64_0;
  {body}
  ret;
}}
"""


def _bits(type):
    """The width of the register that holds a type."""
    width = 8 if type == "e4m3x2" else int(re.search(r"\d+", type)[0])
    return max(16, width * (2 if type.endswith("x2") else 1))


def _types(form):
    """Of the result, and of each source."""
    name, *modifiers = form.split(".")
    types = [each for each in modifiers if re.search(r"\d", each)]
    result, sources = types[0], [types[-1]] * FORMS[form]
    if "wide" in modifiers:
        result = f"b{2 * _bits(result)}"
    if name in ("shl", "shr"):
        sources[1] = "amount32"
    if name in ("bfe", "bfi"):
        sources[-2:] = "amount32", "amount32"
    return "b32" if name == "setp" else result, sources


def _edges(type):
    bits = _bits(type)
    if type == "amount32":
        return [0, 1, 7, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255]
    if type == "f32":
        values = [0, 1e-45, 1e-39, 2**-126, 2**-25, 2**-10, 3 * 2**-10, 0.5, 1, 1 + 2**-8, 1.0625]
        values += [1 + 2**-11, 1 + 3 * 2**-8, 1 + 2**-23, 3, 448, 464, 65520, 2**32, 3.4e38]
        positive = np.array([*values, np.inf, np.nan], np.float32).view(np.uint32).tolist()
        return positive + [value | 1 << 31 for value in positive]
    if "f16" in type:
        halves = [0, 1, 0x80, 0x400, 0x3C00, 0x3F80, 0x3F81, 0x7BFF, 0x7C00, 0x7F7F, 0x7F80, 0x7FFF]
        return [(half | sign) * 0x10001 % 2**bits for half in halves for sign in (0, 0x8000)]
    return [
        n % 2**bits for base in (0, 128, 2**24, 2 ** (bits - 1)) for n in range(base - 2, base + 3)
    ]


def _operands(form, types):
    """Every pair of edge values, then random bits, with floats of like size in every other row."""
    chance, edges = random.Random(form), [_edges(type) for type in types]
    rows = np.zeros((THREADS, 5), np.uint64)
    for index in range(THREADS):
        for place, (type, values) in enumerate(zip(types, edges, strict=True)):
            value = chance.getrandbits(6 if type == "amount32" else _bits(type))
            if index < THREADS // 2:
                value = values[(index, index // len(edges[0]), value, value)[place] % len(values)]
            elif index % 2 and "f" in type:
                value = (value & 0x83FF83FF | 0x3C003C00) % 2 ** _bits(type)
            rows[index, place + 1] = value
    if re.match(r"(div|rem)\.[su]", form):  # PTX leaves x / 0 and the least integer / -1 open
        rows[np.isin(rows[:, 2], np.array([0, 2**64 - 1], np.uint64)), 2] = 3
    return rows


def ptx(form):
    result, sources = _types(form)
    names = [f"%b{_bits(type)}_{place}" for place, type in enumerate([result, *sources])]
    body = [
        f"ld.global.b{_bits(type)} {names[place]}, [%row+{8 * place}];"
        for place, type in enumerate(sources, 1)
    ]
    if form.startswith("setp"):
        body += [f"{form} %p, {', '.join(names[1:])};", f"selp.b32 {names[0]}, 1, 0, %p;"]
    else:
        body += [f"{form} {', '.join(names)}{', 0xB4' if form == 'lop3.b32' else ''};"]
    body += [f"st.global.b{_bits(result)} [%row], {names[0]};"]
    return KERNEL.format(body="\n  ".join(body))


def probe(form, machine):
    """Rows of the result and its operands."""
    rows = machine.buffer(_operands(form, _types(form)[1]))
    machine.launch(ptx(form), "scalar", [bytes(rows)], (THREADS // 256, 1, 1), 256, (1, 1, 1), 0)
    return rows.read()
