"""Checks and times each contest, and prints the tables."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

import torch

from .._abi.library import NoVariantError
from .contests import TORCH_BF16, TORCH_NVFP4, Contest
from .peers import first_line, why_no_torch_nvfp4
from .timing import WrongResultError, keeping_outputs, rotated_bytes, take_turns
from .turns import ROUNDS, print_table

REFUSED, ABSENT, WRONG = "refused", "absent", "WRONG"


class Report:
    """A contender that has no time gets a word in its cell, and a note under the tables."""

    def __init__(self) -> None:
        self.notes: dict[str, str] = {}
        self.has_wrong_results = False

    def table(self, heading: str, contests: Iterable[Contest]) -> None:
        print_table(heading, [(contest.label, self._cells(contest)) for contest in contests])

    def finish(self) -> None:
        method = (
            "Microseconds for a call, in a CUDA graph, so without the host's cost. Every output "
            f"was checked first. Each time is the median of {ROUNDS} turns in rotating order, ± "
            f"half their range. Up to M = 1024, calls go over {rotated_bytes() >> 20} MiB of "
            "copies of a dense weight, so that none stays in L2. `gemm` and torch NVFP4 get their "
            "input quantized; `Linear` is the module, which prepares its weight once."
        )
        print(f"\n{textwrap.fill(method, 100)}")
        if self.notes:
            print("", *(f"- {what}: {why}" for what, why in self.notes.items()), sep="\n")

    def _cells(self, contest: Contest) -> dict[str, object]:
        words = {name: self._admit(name, contest) for name in contest.contenders}
        prepare = keeping_outputs if contest.keeps_outputs else list
        timed = {n: prepare(each.calls) for n, each in contest.contenders.items() if not words[n]}
        times = take_turns(timed, contest.length) if timed else {}
        return {name: word or times[name] for name, word in words.items()}

    def _admit(self, name: str, contest: Contest) -> str | None:
        """The word for a contender that must not be timed."""
        if name == TORCH_NVFP4 and (reason := why_no_torch_nvfp4()):
            return self._note(name, ABSENT, reason)
        try:
            calls, check = contest.contenders[name]
            check(f"{name} at {contest.label.replace(' |', ',')}", calls[0]())
        except WrongResultError as error:
            self.has_wrong_results = True
            return self._note(name, WRONG, str(error))
        except NoVariantError as error:
            return self._note(name, REFUSED, " ".join(str(error).split()))
        except (RuntimeError, ValueError) as error:
            if name not in (TORCH_BF16, TORCH_NVFP4) or isinstance(error, torch.OutOfMemoryError):
                raise
            return self._note(name, REFUSED, first_line(error))
        return None

    def _note(self, name: str, word: str, reason: str) -> str:
        self.notes.setdefault(f"{name}, {word}", reason)
        return word
