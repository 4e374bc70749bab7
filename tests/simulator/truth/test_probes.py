"""The simulator gives, bit for bit, what Hopper gave for the same PTX."""

import json
from pathlib import Path

import pytest
import torch

from tests.simulator.runtime import Waiver
from tests.simulator.truth.hopper import summary
from tests.simulator.truth.machines import Hopper, Simulated
from tests.simulator.truth.probes import PROBES

RECORD = json.loads(Path(__file__).with_name("hopper.json").read_text())["probes"]


@pytest.mark.parametrize("name", PROBES)
def test_the_simulator_agrees_with_hopper(simulator, name):
    for seed in range(1 if name.startswith("scalar") else 3):
        simulator.reset("9.0", seed=seed, waivers=Waiver.REMOTE_ARRIVAL_SCOPE)  # as in CUTLASS
        assert summary(PROBES[name](Simulated(simulator))) == RECORD[name]


@pytest.mark.gpu
def test_the_record_is_what_hopper_gives():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the probes are compiled for Hopper")
    machine = Hopper()
    assert {name: summary(probe(machine)) for name, probe in PROBES.items()} == RECORD
