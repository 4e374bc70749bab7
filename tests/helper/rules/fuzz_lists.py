"""Fuzzes the list parser: any text is refused with an ArchError, or gives flags that read back.

pip install atheris && python -m tests.helper.rules.fuzz_lists CORPUS -max_total_time=120
"""

import contextlib
import sys
from pathlib import Path

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports() if __name__ == "__main__" else contextlib.nullcontext():
    from archflags._rules.declaration import Needs
    from archflags._rules.errors import ArchError
    from archflags._rules.facts import TOOLKITS
    from archflags._rules.fit import fit_to_source
    from archflags._rules.parse import DIALECTS, parse, spell_entries
    from archflags._rules.resolve import UNSUPPORTED_MODES, fit_to_toolkit
    from archflags._rules.target import cmake_list
    from archflags._rules.toolkit import recorded_toolkit

RECORDED = [recorded_toolkit(version) for version in TOOLKITS]
# The first byte chooses the options; the rest is "list|requires|archs|nearest|prefer|..."
SEEDS = [
    b"\x088.0;9.0a+PTX, 12.0f|fp4_cvt",
    b"\x1bHopper Blackwell+PTX native all-major|tcgen05|10.0f 10.0a 11.0f",
    "\x0c\ufeff'sm_86' compute_90；120f-real\r\n100-virtual common||8.0".encode(),
    b"\x0c8.6 12.0+PTX||8.0+PTX 12.0f|yes|12.0f a+PTX|>=8.0 !=8.7 8.x 12.0|12.9",
]


def build_or_refuse(data):
    options, text = data[0] if data else 0, data[1:].decode(errors="surrogateescape")
    arch_list, *declaration = text.split("|", len(Needs._fields))
    toolkit = RECORDED[options // 4 % len(RECORDED)]
    try:
        asked = parse(arch_list, DIALECTS[options % 2])
        resolved = fit_to_toolkit(
            asked, toolkit, lambda: [121], UNSUPPORTED_MODES[options >> 1 & 1]
        )
        fit = fit_to_source(resolved, toolkit, Needs.read(*declaration))
    except ArchError as error:
        assert len(str(error).encode().partition(b"\n")[0]) < 1000
        return False
    assert (
        resolved.images and {image.target for image in (*resolved, *fit.images)} <= toolkit.targets
    )
    for spelling in (str(resolved), spell_entries(resolved), cmake_list(resolved)):
        assert parse(spelling).images == resolved.images
    return True


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for index, seed in enumerate(SEEDS):
        (corpus / f"seed{index}").write_bytes(seed)
    atheris.Setup(sys.argv, build_or_refuse)
    atheris.Fuzz()
