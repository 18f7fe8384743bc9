"""One of ONNX Runtime's own operators, run on NumPy arrays in place."""

import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery import _core
from tilery._tools.bench.workload import Call

Arrays = Mapping[str, NDArray[Any]]


class OnnxNode:
    def __init__(
        self,
        runtime: Any,
        kind: str,
        *,
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        constants: Arrays | None = None,
        **attributes: Any,
    ) -> None:
        """`inputs` and `outputs` give dtypes by name. The `constants` follow the inputs."""
        onnx = importlib.import_module("onnx")
        helper, constants = onnx.helper, constants or {}

        def declare(dtypes: Mapping[str, str]) -> list[Any]:
            return [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), None
                )
                for name, t in dtypes.items()
            ]

        domain = "com.microsoft"
        node = helper.make_node(
            kind, [*inputs, *constants], list(outputs), domain=domain, **attributes
        )
        stored = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
        model = helper.make_model(
            helper.make_graph([node], kind, declare(inputs), declare(outputs), stored),
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(domain, 1)],
            ir_version=10,
        )
        options = runtime.SessionOptions()
        options.intra_op_num_threads = _core.num_threads()
        # Or its idle threads would spin through the next contestant's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._wrap = runtime.OrtValue.ortvalue_from_numpy
        self._session = runtime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )

    def bind(self, inputs: Arrays, outputs: Arrays, *, result: NDArray[Any]) -> Call:
        binding = self._session.io_binding()
        values = {name: self._wrap(array) for name, array in {**inputs, **outputs}.items()}
        for name in inputs:
            binding.bind_ortvalue_input(name, values[name])
        for name in outputs:
            binding.bind_ortvalue_output(name, values[name])

        def call(kept_alive: object = values) -> NDArray[Any]:
            self._session.run_with_iobinding(binding)
            return result

        return call
