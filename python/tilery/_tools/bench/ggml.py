"""ggml's CPU matmul, from the libraries of llama.cpp or of llama-cpp-python."""

import ctypes
import importlib.util
import platform
import shutil
import weakref
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery import _core
from tilery._tools.bench.gguf_blocks import TYPES
from tilery._tools.bench.workload import Call

_TYPES = {"F32": 0} | {name: kind.number for name, kind in TYPES.items()}
_IGNORE_LOG = ctypes.CFUNCTYPE(None, c_int, c_void_p, c_void_p)(lambda level, text, data: None)


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def find_libraries() -> Path | None:
    """The folder that holds them: that of a llama.cpp on the PATH, or else llama-cpp-python's."""
    folders = []
    if program := shutil.which("llama-bench") or shutil.which("llama-cli"):
        programs = Path(program).resolve().parent
        folders += [programs, programs.parent / "lib"]  # As built, and as installed.
    if (package := importlib.util.find_spec("llama_cpp")) and package.origin:
        folders.append(Path(package.origin).parent / "lib")
    return next((folder for folder in folders if (folder / "libggml-cpu.so").exists()), None)


class Ggml:
    def __init__(self, folder: Path) -> None:
        ctypes.CDLL(str(folder / "libggml-base.so"))
        self._library = ctypes.CDLL(str(folder / "libggml-cpu.so"))
        self._call("log_set", _IGNORE_LOG, None)
        self._backend = self._call("backend_cpu_init")
        self._device = self._call("backend_get_device", self._backend)
        self._call("backend_cpu_set_n_threads", self._backend, c_int(_core.num_threads()))

    def _call(self, name: str, *arguments: Any) -> c_void_p:
        function = getattr(self._library, f"ggml_{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def _holds(self, name: str, *arguments: Any) -> bool:
        return bool((self._call(name, *arguments).value or 0) & 0xFF)  # A bool fills one byte.

    @property
    def is_generic(self) -> bool:
        """Whether it was built for the oldest x86 processors, and so is not ggml at its best."""
        return platform.machine() == "x86_64" and not self._holds("cpu_has_avx2")

    def _repacking_buffer_type(self) -> c_void_p:
        """What llama.cpp puts weights in where it can: it interleaves rows for wider kernels."""
        registry = self._call("backend_cpu_reg")
        address = self._call(
            "backend_reg_get_proc_address", registry, b"ggml_backend_dev_get_extra_bufts"
        )
        list_types = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address.value or 0)
        first = list_types(self._device)[0]
        return c_void_p(first) if first else self._call("backend_cpu_buffer_type")

    def matmul(
        self, x: NDArray[Any], blocks: NDArray[np.uint8], kind: str, repack: bool
    ) -> Call | None:
        """None if this build has no kernel for it."""
        call = self._call
        stored, working = (call("init", _InitParams(1 << 20, None, True)) for _ in range(2))
        weight, rows = (
            call(
                "new_tensor_2d",
                context,
                c_int(_TYPES[name]),
                c_int64(x.shape[1]),
                c_int64(len(array)),
            )
            for context, name, array in ((stored, kind, blocks), (working, "F32", x))
        )
        product = call("mul_mat", working, weight, rows)
        graph = call("new_graph", working)
        call("build_forward_expand", graph, product)
        buffer_type = self._repacking_buffer_type() if repack else call("backend_cpu_buffer_type")
        buffers = (
            call("backend_alloc_ctx_tensors_from_buft", stored, buffer_type),
            call("backend_alloc_ctx_tensors", working, self._backend),
        )

        def compute() -> NDArray[Any]:
            call("backend_graph_compute", self._backend, graph)
            return result

        for buffer, context in zip(buffers, (stored, working), strict=True):
            weakref.finalize(compute, call, "backend_buffer_free", buffer)
            weakref.finalize(compute, call, "free", context)
        if not self._holds("backend_dev_supports_op", self._device, product):
            return None  # Setting the weights would crash.
        for tensor, array in ((weight, blocks), (rows, x)):
            call(
                "backend_tensor_set",
                tensor,
                c_void_p(array.ctypes.data),
                c_size_t(0),
                c_size_t(array.nbytes),
            )
        first = ctypes.cast(call("get_data", product), ctypes.POINTER(ctypes.c_float))
        result = np.ctypeslib.as_array(first, (len(x), len(blocks)))
        return compute
