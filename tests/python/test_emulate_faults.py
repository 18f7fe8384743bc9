"""Each planted fault of cann/tests/faults is found: of its kind, at its line, and alone."""

import re

import numpy as np
import pytest

import tilery
from emulate_support import CANN, kinds, needs_runner, run

pytestmark = needs_runner

FOLDER = "tests/faults"


def plant(fault, elements=1024, reference=None, **settings):
    case = {"shapes": {"x": [elements]}, "attrs": {"fault": fault}, "reference": reference}
    return run(FOLDER, settings=settings, **case)


def place_of(fault):
    (place,) = (
        f"{side}/faults.cpp:{number}: "
        for side in ("op_host", "op_kernel")
        for number, line in enumerate(
            (CANN / FOLDER / side / "faults.cpp").read_text().split("\n"), 1
        )
        if f"[{fault}]" in line
    )
    return place


@pytest.mark.parametrize("auto_sync", [True, False])
@pytest.mark.parametrize("fault", ["", "own_line", "met_read", "own_buffer"])
def test_a_sound_kernel_gives_right_answers_and_nothing_to_say(fault, auto_sync):
    emulation = plant(fault, reference=lambda x: x + 1, auto_sync=auto_sync)
    assert (emulation.findings, emulation.advice, emulation.compared) == ([], [], True)


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("short_tail", "gap", r"no block writes y\[504:512\]: 8 of its 1024 .*\(block 1\)"),
        ("no_store", "gap", r"no block writes y\[0:1024\]"),
        ("two_writers", "overlap", r"block 0 writes y\[256:264\], which block 1 also writes"),
        ("read_past", "out_of_range", r"reads x\[1024:1088\], but x has 1024 elements \(block 3\)"),
        ("write_past", "out_of_range", r"writes y\[1024:1032\], but y has 1024 .*\(block 0\)"),
        ("raw_pointer", "out_of_range", r"reads x\[-1:0\].*\(blocks 0-3\)"),
        ("small_workspace", "out_of_range", r"workspace has 16777472 bytes"),
        ("outside_ub", "out_of_range", r"Duplicate writes 240000 bytes from byte 1024"),
        ("ub_exhausted", "overflow", r"spare_ takes 1 x 200000 bytes, which makes 201024"),
        ("misaligned", "misaligned", r"Abs starts at loaded_\[1:2\], which is 4 bytes past"),
        ("unqueued_read", "race", r"Abs reads loaded_\[0:8\], which DataCopy .* event MTE2_V"),
        ("shared_line", "race", r"share a 64-byte cache line"),
        ("lone_wait", "race", r"no set matches this wait for MTE2_V 5"),
        ("lone_meeting", "race", r"block 0 ends without reaching it.*\(blocks 1-3\)"),
        ("never_freed", "invalid", r"no free copy in the queue loaded_"),
        ("never_queued", "invalid", r"finds the queue loaded_ empty"),
        ("freed_twice", "invalid", r"already free"),
        ("wrong_key", "invalid", r"no branch of the kernel accepts the key 9"),
        ("no_blocks", "invalid", r"sets the block dim to 0"),
        ("null_tensor", "crash", r"the kernel touches memory .*\(block 3\)"),
        ("trap", "crash", r"the kernel is stopped"),
        ("host_null", "crash", r"the tiling function touches memory"),
        ("host_throw", "crash", r"the tiling function throws std::out_of_range: no such case"),
    ],
)
def test_a_fault_is_named_with_its_line(fault, kind, words):
    (finding,) = plant(fault).findings
    assert finding.kind == kind
    assert finding.message.startswith(place_of(fault))
    assert re.search(words, finding.message)


def test_a_copy_that_is_reused_before_it_has_been_stored_is_a_race():
    (finding,) = plant("freed_early").findings
    assert finding.kind == "race"
    assert re.search(
        rf"Adds writes added_.*{place_of('freed_early')[:-2]}.*MTE3_V", finding.message
    )


def test_a_wrong_value_is_traced_to_the_block_and_line_that_wrote_it():
    assert plant("wrong_sum").ok
    (finding,) = plant("wrong_sum", reference=lambda x: x + 1).findings
    assert finding.kind == "mismatch"
    assert re.fullmatch(
        rf"{place_of('wrong_sum')}y\[512\] .* 256 of 1024 .*block 2\)", finding.message
    )


def test_what_was_never_written_is_poison():
    assert np.flatnonzero(np.isnan(plant("short_tail").outputs["y"])).tolist() == [*range(504, 512)]


def test_time_and_memory_are_limited():
    (hang,) = plant("hang", timeout=0.3).findings
    assert (hang.kind, "the kernel hangs" in hang.message) == ("crash", True)
    assert hang.message.startswith(place_of("hang"))
    (hoard,) = plant("host_hoard", memory=128).findings
    assert hoard.message.startswith(place_of("host_hoard"))
    assert "more than the limit of 128 MiB" in hoard.message


def test_a_tiling_that_exits_is_no_success():
    emulation = plant("host_exit")
    assert (kinds(emulation), emulation.kernel_ran) == ({"crash"}, False)


@pytest.mark.parametrize(
    ("fault", "elements", "words"),
    [
        ("past_buffer", 1024, "32 bytes beyond the 256 of spare_"),
        ("unmet_read", 1024, "with no SyncAll between"),
        ("narrowed", 65536, "elements cannot hold 65536"),
    ],
)
def test_what_shipped_kernels_get_away_with_is_advice(fault, elements, words):
    emulation = plant(fault, elements)
    assert emulation.ok
    assert any(a.startswith(place_of(fault)) and words in a for a in emulation.advice)


def test_automatic_synchronisation_orders_the_scalar_unit():
    assert plant("scalar_read").advice == []
    assert any("MTE2_S" in advice for advice in plant("scalar_read", auto_sync=False).advice)


def test_padding_makes_a_read_past_the_end_advice():
    emulation = plant("read_past", 128, padding=1024)
    assert emulation.ok
    assert "within its padding" in emulation.advice[0]


def test_a_refusal_gives_the_operators_own_reason():
    with pytest.raises(tilery.Error, match=r"tiling function refuses.*: 100 elements do not fill"):
        plant("", 100)


def test_macro_fields_are_named_and_laid_out_as_the_vendor_does():
    emulation = plant("")
    assert (emulation.fields["elements"], emulation.fields["cut"]) == (
        1024,
        {"tiles": 4, "per_tile": 64},
    )
    assert np.frombuffer(emulation.tiling_data, "<i8").tolist() == [1024, 4, 64, 0, 0, 0, 0]
