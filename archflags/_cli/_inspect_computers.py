"""The computers that `inspect` judges for, from its options and from this machine."""

from __future__ import annotations

import argparse
import contextlib
import os
import re

from .. import _machine
from .._diagnose.computer import Computer, only_host, read_driver, read_release
from .._rules.errors import ArchError
from .._rules.gpus import read_gpus

_HOSTS = ("x86_64", "aarch64")


def computers_from(args: argparse.Namespace) -> list[Computer]:
    driver = None if args.driver is None else read_driver(args.driver)
    host = None if args.host is None else _machine.processor(args.host)
    if host not in (None, *_HOSTS):
        raise ArchError(f"--host {args.host[:40]!r} is not known; give {' or '.join(_HOSTS)}")
    cuda = None if args.cuda is None else read_release(args.cuda, "--cuda")
    if args.nvcc is not None:
        cuda = _machine.read_toolkit(args.nvcc).version
    runtimes = frozenset(cuda[:1]) if cuda else None
    # What is installed here meets this environment's torch and runtimes, whichever GPU is named.
    if not cuda and (args.installed or not os.path.lexists(args.path)):
        runtimes = _machine.cuda_runtimes()
        with contextlib.suppress(ArchError):  # a broken torch is for `doctor` to report
            torch = _machine.find_torch()
            cuda = torch.cuda if torch else None
    is_wheel = not args.installed and args.path.lower().endswith(".whl")

    computers = []
    for text in args.gpu or ["native"]:
        if text.strip().lower() in ("native", "auto"):
            here = driver or _machine.visible_driver(), host or _machine.processor()
            found = [Computer(gpu, *here, cuda, runtimes) for gpu in _machine.visible_gpus()]
            why = "no GPU is visible"
        else:
            found, why = [], "it is empty"
            for name, gpu in read_gpus([text]):
                # A wheel goes onto a product as it is. A capability asks only about GPU code.
                is_product = not re.fullmatch(r"(?i)(sm|cc|compute)?[ _]?[\d.]+[af]?", name)
                its_host = only_host(gpu, name) if is_wheel and is_product else None
                found.append(Computer(gpu, driver, host or its_host, cuda, runtimes))
        if not found and args.gpu:
            raise ArchError(f"--gpu {text!r} names no GPU: {why}; give a capability such as 12.1")
        if not found and not args.installed:
            raise ArchError(f"{why}; name one with --gpu, such as --gpu 12.1")
        computers += found
    return list(dict.fromkeys(computers))
