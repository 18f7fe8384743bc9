"""ggml's CPU matmul, from the libraries that llama-cpp-python builds."""

import ctypes
import weakref
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery import _core
from tilery._bench.workload import Call

_TYPES = {"F32": 0, "Q4_0": 2, "IQ4_NL": 20}
_IGNORE_LOG = ctypes.CFUNCTYPE(None, c_int, c_void_p, c_void_p)(lambda level, text, data: None)


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Ggml:
    def __init__(self, package: Any) -> None:
        folder = Path(package.__file__).parent / "lib"
        ctypes.CDLL(str(folder / "libggml-base.so"))
        self._library = ctypes.CDLL(str(folder / "libggml-cpu.so"))
        self._call("log_set", _IGNORE_LOG, None)
        self._backend = self._call("backend_cpu_init")
        self._call("backend_cpu_set_n_threads", self._backend, c_int(_core.num_threads()))

    def _call(self, name: str, *arguments: Any) -> c_void_p:
        function = getattr(self._library, f"ggml_{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def _repacking_buffer_type(self) -> c_void_p:
        """What llama.cpp puts weights in where it can: it interleaves rows for wider kernels."""
        registry = self._call("backend_cpu_reg")
        address = self._call(
            "backend_reg_get_proc_address", registry, b"ggml_backend_dev_get_extra_bufts"
        )
        list_types = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address.value or 0)
        first = list_types(self._call("backend_get_device", self._backend))[0]
        return c_void_p(first) if first else self._call("backend_cpu_buffer_type")

    def matmul(self, x: NDArray[Any], blocks: NDArray[np.uint8], kind: str, repack: bool) -> Call:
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

        def compute() -> NDArray[Any]:
            call("backend_graph_compute", self._backend, graph)
            return result

        for buffer, context in zip(buffers, (stored, working), strict=True):
            weakref.finalize(compute, call, "backend_buffer_free", buffer)
            weakref.finalize(compute, call, "free", context)
        return compute
