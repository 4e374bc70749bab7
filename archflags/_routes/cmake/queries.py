"""Answer archflags_get_flags and archflags_get_images."""

from __future__ import annotations

import os

from ..._rules.errors import ArchError
from ..._rules.plan import make_plan
from ..._rules.target import cmake_list, torch_list
from .project import read_declaration
from .script import Json, Script, is_true
from .settings import Settings


def flags(request: Json, script: Script) -> None:
    settings, arguments = Settings(request["settings"]), request["declaration"]
    optional = is_true(arguments.pop("arg_OPTIONAL"))
    for form in ("GENCODE", "ARCHITECTURES", "IMAGES", "LIST"):
        del arguments[f"arg_{form}"]
    source = read_declaration({**arguments, "arg_SOURCES": "archflags_get_flags"})
    _, arch_list, toolkit = settings.choose()
    fit = make_plan(arch_list, toolkit, [source]).groups[0].fit
    settings.announce(script)
    if fit.notices:
        script.say("\n".join(fit.notices))
    if not fit.images and not optional:
        script.say(f"nothing serves the source: {fit.reason}", "FATAL_ERROR")
    script.set("answer_GENCODE", (image.flag for image in fit.images))
    script.set("answer_LIST", [torch_list(fit.images)])
    script.set("answer_ARCHITECTURES", [cmake_list(fit.images)])
    script.set("answer_IMAGES", (image.name for image in fit.images))


def images(request: Json, script: Script) -> None:
    path, row = request["arg_SOURCE"], (request["arg_OP"], request["arg_VARIANT"])
    sources = [
        source
        for source in map(read_declaration, request["declarations"])
        if (path in source.paths if path else (source.op, source.variant) == row)
    ]
    if not sources:
        name = path or ":".join(row)
        raise ArchError(
            f"archflags_get_images: {name} has not been declared for {request['target']}"
        )
    _, arch_list, toolkit = Settings(request["settings"]).choose()
    fit = make_plan(arch_list, toolkit, sources).fits()[
        os.path.abspath(path) if path else sources[0]
    ]
    script.set("answer_IMAGES", (image.name for image in fit.images))
