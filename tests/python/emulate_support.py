"""What the tests of `tilery emulate` share."""

import shutil
from functools import cache
from pathlib import Path

import pytest

from tilery._tools.emulate import toolchain
from tilery._tools.emulate.chips import find_chip
from tilery._tools.emulate.emulator import Emulator
from tilery._tools.emulate.settings import Settings
from tilery._tools.emulate.tensors import Case

CANN = Path(__file__).resolve().parents[2] / "cann"
SCALE = CANN / "examples/scale"
CHIP = "Ascend910B1"

needs_runner = pytest.mark.skipif(
    not (toolchain.RUNNER.is_file() and shutil.which("g++")),
    reason="tilery is not from a wheel, or g++ is not installed",
)


@cache
def emulator(folder, chip=CHIP, **settings):
    return Emulator(CANN / folder, find_chip(chip), Settings(**settings))


def run(folder, *, chip=CHIP, settings=None, **case):
    """As ascend.emulate, but it looks at the folder only once."""
    return emulator(folder, chip, **(settings or {})).run(Case(**case))


def kinds(emulation):
    return {finding.kind for finding in emulation.findings}
