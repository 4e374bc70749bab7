"""What a plan promises of one binary, in the file that carries it to the check after linking."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from .._rules.errors import ArchError

# Raised whenever a field changes, so that a file of another release is never misread.
_FORMAT = 1
# The JSON of `archflags plan` has this key among others, and so serves as a manifest.
KEY = "proofs"


class Expectation(NamedTuple):
    """What the objects of one declaration, or those with none, must hold."""

    mark: str  # the text that the prelude leaves in them
    label: str
    images: list[str]
    units: int  # the fewest objects there can be
    kind: str  # "row", "declared" or "general"
    loadable: list[str]  # the images by which GPUs get its code; relocatable code can lose PTX
    allow_stubs: list[str]


class LeftOut(NamedTuple):
    label: str
    paths: list[str]
    macros: list[str]  # those that say whether it is built
    reason: str


class Manifest(NamedTuple):
    expectations: list[Expectation]
    left_out: list[LeftOut]
    listed: list[str]  # the images of the whole list
    device_link: list[str]

    def dumps(self) -> str:
        return json.dumps({KEY: [_FORMAT, *self]})

    @classmethod
    def read(cls, path: Path) -> Manifest:
        try:
            version, expectations, left_out, *rest = json.loads(path.read_bytes())[KEY]
            if version != _FORMAT:
                raise ValueError
            return cls(
                [Expectation(*each) for each in expectations],
                [LeftOut(*each) for each in left_out],
                *rest,
            )
        except (KeyError, TypeError, ValueError, RecursionError):
            raise ArchError(
                f"{path} is not a plan that this release of archflags wrote; plan the build again"
            ) from None
