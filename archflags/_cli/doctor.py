"""`archflags doctor`: this machine's CUDA setup, and what does not fit together."""

from __future__ import annotations

import argparse

from .._diagnose.checkup import Finding, findings
from .._diagnose.survey import Survey, take_survey
from .._machine import LIST_VARIABLES
from .._rules.facts import Version
from .._rules.target import dotted, torch_list
from .._rules.toolkit import spell_version
from . import _options
from ._output import add_json_option, print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_toolkit_options(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    survey = take_survey(_options.named_toolkit(args))
    found = findings(survey)
    ok = all(finding.level != "problem" for finding in found)
    if args.json:
        print_json(_as_json(survey, found, ok))
    else:
        print_table(_rows(survey))
        print()
        for finding in found:
            print(f"{finding.level}: {finding.message}\n  fix: {finding.fix}")
        if not found:
            print("No mismatch found.")
    return 0 if ok else 1


def _release(version: Version | None) -> str | None:
    return spell_version(version) if version else None


def _rows(survey: Survey) -> list[tuple[str, str]]:
    nvvm = f", nvvm {_release(survey.nvvm)}" if survey.nvvm else ""
    driver = f"supports CUDA {_release(survey.driver)}" if survey.driver else "none"
    gpus = [
        (f"GPU {index}", f"{device.name}, {dotted(device.number)}")
        for index, device in enumerate(survey.devices)
    ]
    torch = "none"
    if survey.torch:
        cuda = f"CUDA {_release(survey.torch.cuda)}" if survey.torch.cuda else "no CUDA"
        targets = f", for {torch_list(survey.torch_images)}" if survey.torch_images else ""
        torch = f"{survey.torch.version}, {cuda}{targets}"
    variables = {next(iter(LIST_VARIABLES)): "not set", **survey.variables}
    return [
        ("toolkit", f"{survey.toolkit}{nvvm}" if survey.toolkit else "none"),
        ("driver", driver),
        *(gpus or [("GPU", "none")]),
        ("torch", torch),
        *variables.items(),
    ]


def _as_json(survey: Survey, found: list[Finding], ok: bool) -> dict[str, object]:
    toolkit, torch = survey.toolkit, survey.torch
    return {
        "ok": ok,
        "toolkit": toolkit
        and {"cuda": toolkit.release, "nvcc": toolkit.nvcc, "nvvm": _release(survey.nvvm)},
        "driver": _release(survey.driver),
        "gpus": [{"name": device.name, "gpu": dotted(device.number)} for device in survey.devices],
        "torch": torch
        and {
            "version": torch.version,
            "cuda": _release(torch.cuda),
            "images": [image.name for image in survey.torch_images],
        },
        "variables": survey.variables,
        "findings": [finding._asdict() for finding in found],
    }
