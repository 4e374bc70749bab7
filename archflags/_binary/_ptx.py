"""The kernels of a PTX image, and what each does."""

from __future__ import annotations

import re

from ._stubs import Does, Function, with_callees

# A function's keyword, its result if it has one, and its name.
_HEAD = rb"\.(entry|func)\s+(?:\.attribute\(.{0,200}\)\s*)?(?:\([^()]*\)\s*)?([\w$%]+)"
_CALL = rb"\bcall(?:\.uni)?\s+(?:\([^()]*\)\s*,\s*)?([\w$%]+)"
_WORK = (
    rb"\b(?:(?:st|atom|red)\.(?![\w.:]{0,40}?\b(?:local|param|shared)\b)|sust\.|sured\.|multimem\."
    rb"|cp\.reduce|cp\.async\.bulk[\w.]{0,40}\.(?:global|prefetch)|prefetch\.|discard\."
    rb"|wmma\.store|tensormap\.)"
)
_WATCH = rb"\bldu?\.(?![\w.:]{0,40}?\b(?:local|param|shared|const)\b)|nanosleep|%clock|%globaltimer"
_STAGE = rb"\bst\.[\w.]{0,40}shared|\bcp\.async"
_MMAS = {
    Does.MMA_SYNC: b"mma.s",  # .sync or .sp
    Does.WGMMA: b"wgmma.mma",
    Does.TCGEN05: b"tcgen05.mma",
    Does.NVFP4_MMA_SYNC: b"kind::mxf4nvf4.block_scale.scale_vec::4X.f32",
}
# A breakpoint that neither ends its block nor its function.
_MIDWAY = rb"brkpt;(?:\s|(?://|\.loc).{0,200}\n){0,40}(?!bra|ret)[a-z@{]"


def read_ptx(text: bytes) -> dict[str, Does | None]:
    heads = list(re.finditer(_HEAD, text))
    ends = [head.start() for head in heads[1:]] + [len(text)]
    functions, kernels = {}, []
    for head, end in zip(heads, ends, strict=False):
        start = text.find(b"{", head.end(), end)
        if start < 0 or re.search(rb"\)\s*(?:\.noreturn\s*)?;", text[head.end() : start]):
            continue  # only a declaration
        name = head[2].decode()
        functions[name] = _function(text[start:end])
        if head[1] == b"entry":
            kernels.append(name)
    does = with_callees(functions)
    return {name: does[name] for name in kernels}


def _function(body: bytes) -> Function:
    does = Does(sum(flag for flag, text in _MMAS.items() if text in body))
    if b"trap;" in body or b"brkpt;" in body:
        does |= Does.TRAP | (Does.TRAP_MIDWAY if re.search(_MIDWAY, body) else Does.NOTHING)
    calls = {name.decode() for name in re.findall(_CALL, body)} if b"call" in body else set()
    if b"st.global" in body or re.search(_WORK, body):
        return Function(does | Does.WORK, calls)
    for flag, pattern in (Does.WATCH, _WATCH), (Does.STAGE, _STAGE), (Does.EXIT, rb"ret;|exit;"):
        if re.search(pattern, body):
            does |= flag
    return Function(does, calls)
