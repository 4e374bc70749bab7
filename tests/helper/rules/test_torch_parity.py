"""Our flags equal the installed torch's, for all that both torch and the toolkit accept."""

import pytest

import archflags
from archflags._rules.facts import NAMED_LISTS, TOOLKITS
from archflags._rules.toolkit import recorded_toolkit

torch_extension = pytest.importorskip("torch.utils.cpp_extension")

NUMBERS = [f"{n // 10}.{n % 10}{suffix}" for n in range(30, 140) for suffix in ("", "a", "f")]
ENTRIES = [entry + ptx for entry in [*NUMBERS, *NAMED_LISTS] for ptx in ("", "+PTX")]


@pytest.fixture
def torch_flags(monkeypatch):
    def flags(text):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", text)
        try:
            return torch_extension._get_cuda_arch_flags()
        except ValueError:
            return None

    return flags


@pytest.mark.parametrize("version", TOOLKITS, ids=str)
def test_same_flags_as_torch(torch_flags, version):
    toolkit = recorded_toolkit(version)
    known = {f"compute_{target.code}" for target in toolkit.targets}
    compared = []
    for entry in ENTRIES:
        theirs = torch_flags(entry)
        if theirs and all(flag.split("=")[2].split(",")[0] in known for flag in theirs):
            assert sorted(archflags.gencode_flags(entry, toolkit=toolkit)) == theirs, entry
            compared.append(entry)
    assert {"8.6", "9.0a+PTX", "Ampere", "Hopper"} < set(compared)
    whole = ";".join(entry for entry in compared if "f" not in entry)
    assert sorted(archflags.gencode_flags(whole, toolkit=toolkit)) == torch_flags(whole)
