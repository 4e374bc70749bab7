"""Write the tables of features and toolkits in docs/arch-lists.md from the table of facts."""

from __future__ import annotations

import itertools
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from archflags._rules.facts import FEATURES, GPUS, TOOLKITS  # noqa: E402
from archflags._rules.target import SUFFIXES, Target, dotted  # noqa: E402
from archflags._rules.toolkit import recorded_toolkit  # noqa: E402

PAGE = ROOT / "docs/arch-lists.md"


def least_targets(feature: str) -> str:
    """For each GPU that has the feature, the target with the least suffix that gives it."""
    least = []
    numbers = sorted(GPUS)
    for number in numbers:
        targets = (Target(number, suffix) for suffix in SUFFIXES)
        least += [t for t in targets if feature in (t.recorded_features() or ())][:1]
    if least == [Target(number) for number in numbers if number >= least[0].number]:
        return f"{least[0]} and later"
    return " ".join(map(str, least))


def features() -> list[list[str]]:
    rows = [[f"`{name}`", each.summary, least_targets(name)] for name, each in FEATURES.items()]
    return [["Feature", "Instructions", "Targets"], *rows]


def toolkits() -> list[list[str]]:
    rows = [["CUDA", "Plain only", "Plain and `a`", "Plain, `f` and `a`"]]
    for targets, same in itertools.groupby(map(recorded_toolkit, TOOLKITS), lambda t: t.targets):
        forms = {number: sum(t.number == number for t in targets) for number in sorted(GPUS)}
        columns = [" ".join(dotted(n) for n in forms if forms[n] == count) for count in (1, 2, 3)]
        rows.append([", ".join(toolkit.release for toolkit in same), *columns])
    return rows


def updated(page: str) -> str:
    def table(match: re.Match[str]) -> str:
        heading, *rows = {"features": features, "toolkits": toolkits}[match[1]]()
        lines = [f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows)]
        return "\n".join([f"<!-- generated: {match[1]} -->", "", *lines, "", "<!-- end -->"])

    return re.sub(r"<!-- generated: (\w+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
