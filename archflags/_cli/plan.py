"""`archflags plan`: the flags and generated files of one binary, for any build system."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from .._build.generate import write_if_changed
from .._build.jobs import make_jobs
from .._choose import report
from .._routes import plan_file
from .._rules.plan import make_plan
from . import _options
from ._output import add_json_option, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the declarations, as JSON")
    _options.add_list_options(parser)
    _options.add_toolkit_options(parser)
    parser.add_argument(
        "--folder",
        type=Path,
        help="where plan.json and the generated files go (default: build/archflags/NAME)",
    )
    parser.add_argument("--make", action="store_true", help="also write plan.mk there, for Make")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    project = plan_file.read_project(args.file)
    args.default, args.ptx = args.default or project.default, args.ptx or project.ptx
    _, arch_list, toolkit = _options.choice_from(args)
    plan = make_plan(arch_list, toolkit, project.sources)
    folder = (args.folder or Path("build/archflags", project.name.replace("/", "_"))).resolve()
    build, jobs = make_jobs(
        plan, project.name, project.files, folder, project.rebuild_command, project.relocatable
    )
    result, saved = plan_file.as_json(project, plan, build, jobs), folder / "plan.json"
    write_if_changed(saved, json.dumps(result, indent=2) + "\n")
    if args.make:
        write_if_changed(folder / "plan.mk", plan_file.as_makefile(project, build, jobs, saved))
    report(f"warning: {warning}" for warning in build.warnings)
    if args.json:
        report(result["notices"])
        print_json(result)
    else:
        print(f"plan for {project.name}: {plan.summary()}", *plan.describe(), sep="\n")
    return 0
