"""All that `inspect` finds out about one binary or package, from one pass over its units."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from .._binary import Unit
from .._rules.target import Image
from .dead_weight import dead_weight
from .inventory import Inventory

if TYPE_CHECKING:
    from .computer import Computer
    from .expectations import Expectation
    from .kernels import Kernels
    from .verdicts import GpuVerdict


class Inspection:
    """A bare listing imports little, because start-up is most of the time that it takes."""

    def __init__(
        self,
        units: Iterable[Unit],
        computers: Sequence[Computer] = (),
        expected: Sequence[Image] = (),
        strict: bool = False,
    ) -> None:
        self.verdicts: list[GpuVerdict] = []
        self.expectations: list[Expectation] = []
        self.kernels: list[Kernels] = []  # after `list_kernels`, one for each verdict
        self.labels: dict[str, str] = {}
        if computers:
            from .libraries import Libraries
            from .verdicts import judge_gpu

            libraries = Libraries()
            self.inventory = Inventory(libraries.watch(units))
            self.verdicts = [judge_gpu(self.inventory, libraries.all, c, strict) for c in computers]
        else:
            self.inventory = Inventory(units)
        if expected:
            from .expectations import judge_list

            self.expectations = judge_list(self.inventory, expected, strict)
        self.unused = dead_weight(self.inventory)

    @property
    def ok(self) -> bool:
        answers = [v.ok for v in self.verdicts] + [e.ok for e in self.expectations]
        return bool(self.inventory.groups) and all(answers)

    def list_kernels(self, match: str) -> None:
        """The units must have been read with a `kernels.ReaderFor`."""
        from .kernels import judge_kernels, labels

        found = [judge_kernels(verdict.used) for verdict in self.verdicts]
        self.labels = labels((fate.name for each in found for fate in each.fates), match)
        self.kernels = [
            each._replace(fates=[fate for fate in each.fates if fate.name in self.labels])
            for each in found
        ]
