"""What tilery does to the process around it: its threads, signals, memory and exit."""

import os
import platform
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import os, resource, signal, sys, threading, time
import numpy as np
import tilery
q = np.ones((512, 4, 64), np.float32)
def threads_alive():
    return len(os.listdir("/proc/self/task"))
"""


def run(code, **environment):
    """Runs the code in a new process, which must end cleanly, and returns the words it prints."""
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env=inherited | {"OPENBLAS_NUM_THREADS": "1"} | environment,
        capture_output=True,
        text=True,
        timeout=300,  # Only so that a hang would end.
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


def test_pytorchs_thread_count_is_followed_on_every_thread_until_ours_is_set():
    printed = run("""
        import torch
        def show():
            plan = tilery.plan_feeds_repeat(rows=1, row_elements=1, output_size=1)
            print(tilery.get_num_threads(), plan.to_dict()["cores"])
        def show_on_a_new_thread():
            thread = threading.Thread(target=show)
            thread.start()
            thread.join()
        tilery.attention(q, q, q)
        for count in (1, 300):
            torch.set_num_threads(count)
            show_on_a_new_thread()
            show()
        tilery.set_num_threads(3)
        torch.set_num_threads(1)
        show_on_a_new_thread()
        show()
    """)
    assert printed == ["1"] * 4 + ["300"] * 4 + ["3"] * 4


@pytest.mark.parametrize("room", [0, 3])
def test_a_refused_thread_leaves_fewer(room):
    printed = run(
        f"""
        if os.getuid() == 0:  # Whom the limit does not bind.
            tilery.set_num_threads(1)
            tilery.attention(q, q, q)
            os.setuid(54321)
        tilery.set_num_threads(64)
        hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        resource.setrlimit(resource.RLIMIT_NPROC, (1 + {room}, hard))
        for _ in range(3):
            assert (tilery.attention(q, q, q) == 1).all()
        print(threads_alive())
        """
    )
    assert int(printed[0]) <= 1 + room


def test_a_small_call_ends_no_threads_for_the_next_to_start_again():
    printed = run("""
        tilery.set_num_threads(6)
        tilery.attention(q, q, q)
        before = set(os.listdir("/proc/self/task"))
        tilery.feeds_repeat(q[:300], [1] * 300, 300)
        tilery.attention(q, q, q)
        print(len(before), before == set(os.listdir("/proc/self/task")))
    """)
    assert printed == ["6", "True"]


def test_parent_and_child_go_on_under_llvms_openmp():
    runtimes = sorted(Path("/usr/lib").glob("*/libomp.so.5"))
    if not runtimes:
        pytest.skip("LLVM's OpenMP is not installed")
    code = """
        tilery.set_num_threads(2)
        tilery.attention(q, q, q)
        if os.fork() == 0:
            os._exit(40 + int(tilery.attention(q, q, q).all()))
        print(os.waitstatus_to_exitcode(os.wait()[1]), tilery.attention(q, q, q).all())
    """
    assert run(code, LD_PRELOAD=str(runtimes[0])) == ["41", "True"]


@pytest.mark.parametrize("rows", [1, 512, 30_000])
def test_the_interpreter_exits_while_daemon_threads_are_in_calls(rows):
    code = f"""
        q = np.ones(({rows}, 1, 64), np.float32)
        started = threading.Barrier(4)
        def attend():
            started.wait()
            while True:
                tilery.attention(q, q, q, sinks=[0.5])
        for _ in range(3):
            threading.Thread(target=attend, daemon=True).start()
        started.wait()
        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        slow = SlowToGo()
        time.sleep(0.05)
        print("leaving")
    """
    assert run(code) == ["leaving"]


# Each would take minutes or hours.
ENDLESS = {
    "prefill": "k = rows(q[0], 2**30); tilery.attention(q, k, k)",
    "decode": "k = rows(q[0], 2**30); tilery.attention(q[:3], k, k)",
    "lut_matmul": """
        ones = np.ones((1, 1, 2), np.int8)
        codes = rows(np.ones(2**20, np.uint8), 256)
        weights = tilery.lut_pack(codes, ones, bits=1, group=codes.shape)
        tilery.lut_matmul(rows(np.ones(2**20, np.int8), 2**18), weights)
    """,
    "sparse_conv3d": """
        voxels = np.argwhere(np.ones((1, 40, 40, 40))).astype(np.int32)
        pairs = tilery.sparse_map(voxels, 40, 5, submanifold=True)
        row = np.ones(1024, np.float32)
        weight = np.broadcast_to(row, (512, 5, 5, 5, 1024))
        tilery.sparse_conv3d(rows(row, len(voxels)), weight, pairs)
    """,
    "reference": """
        k = rows(q[0], 2**20)
        tilery._core.reference("attention", {"q": rows(q[0], 2**12), "k": k, "v": k}, 1)
    """,
}


@pytest.mark.parametrize("call", ENDLESS)
def test_ctrl_c_stops_a_long_call_and_the_next_one_works(call):
    *setup, last = textwrap.dedent(ENDLESS[call]).strip().splitlines()
    code = "\n".join(
        [
            "rows = lambda row, count: np.broadcast_to(row, (count, *row.shape))",
            "tilery.set_num_threads(3)",
            *setup,
            # A timer's thread could not send SIGINT while a reference holds the GIL.
            "signal.signal(signal.SIGALRM, signal.default_int_handler)",
            "signal.setitimer(signal.ITIMER_REAL, 0.3)",
            f"try: {last}",
            "except KeyboardInterrupt: print(time.process_time() < 30)",
            "print(tilery.attention(q, q, q).all())",
        ]
    )
    assert run(code) == ["True", "True"]


def test_a_handler_that_raises_nothing_runs_during_a_call_and_lets_it_finish():
    printed = run("""
        k = np.broadcast_to(q[0], (2**18, 4, 64))
        out = np.zeros_like(q)
        seen = []
        signal.signal(signal.SIGALRM, lambda *_: seen.append(out.all()))
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        tilery.set_num_threads(1)
        tilery.attention(q, k, k, out=out)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(seen.count(False) > 1, np.allclose(out, 1))
    """)
    assert printed == ["True", "True"]


def test_a_thread_keeps_little_of_a_large_workspace():
    printed = run("""
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        voxels = np.argwhere(np.ones((1, 100, 100, 100))).astype(np.int32)
        before = resident()
        assert tilery.sparse_map(voxels, 100, 3, padding=1).num_pairs == 298**3
        print((resident() - before) >> 20)
    """)
    assert int(printed[0]) < 100


@pytest.mark.skipif(platform.machine() != "x86_64", reason="PyTorch's call is for x86")
def test_bits_do_not_depend_on_a_threads_flushing_of_subnormals():
    printed = run("""
        import torch
        v = q * np.float32(1e-40)
        tilery.set_num_threads(2)
        expected = tilery.attention(q, q, v).view(np.int32)
        torch.set_flush_denormal(True)
        for count in (1, 2, 5):
            tilery.set_num_threads(count)
            print((tilery.attention(q, q, v).view(np.int32) == expected).all())
        print(expected.all(), (v * 1).view(np.int32).any())
    """)
    assert printed == ["True"] * 4 + ["False"]
