"""Hands a case's tensors to the kernel, and takes back its outputs and figures."""

import math
from pathlib import Path

import numpy as np

from tilery._core import Error
from tilery._tools.emulate.child import Answer, Child, JobLines
from tilery._tools.emulate.definition import Definition, Parameter
from tilery._tools.emulate.results import Emulation
from tilery._tools.emulate.settings import Settings
from tilery._tools.emulate.tensors import Arguments, Tensor

_LOADS = ("bytes_in", "bytes_out", "vector_bytes", "scalar_accesses")


_SHAPE_WORDS = 9  # A computed shape is reported as its rank, and then up to 8 lengths.


class Launch:
    def __init__(
        self, definition: Definition, inputs: Arguments, outputs: Arguments, scratch: Path
    ) -> None:
        self._definition = definition
        self._inputs = inputs
        self._outputs = outputs
        self._scratch = scratch
        self._results: dict[str, Path] = {}
        self._computed = [
            t for p in definition.outputs if p.has_computed_shape for t in outputs[p.name]
        ]

    def _tensor_line(
        self, number: int, tensor: Tensor, output: Parameter | None, seed: int
    ) -> JobLines:
        """See load_tensor in cann/runner/device/launch.cpp."""
        first: Path | str = self._scratch / f"{number}.in"
        if output is None or self._inputs.get(output.name):
            tensor.values(seed).tofile(first)
        elif output.initial_value is not None:
            value = np.uint64(output.initial_value).astype(np.int64).astype(tensor.dtype.numpy)
            np.full(tensor.bytes // value.itemsize, value).tofile(first)
        else:
            first = ""
        if output:
            self._results[tensor.name] = self._scratch / f"{number}.result"
        may_have_gaps = bool(output and (output.is_optional or output.has_computed_shape))
        files = [first, self._results[tensor.name] if output else "", int(may_have_gaps)]
        return [["tensor", tensor.name, tensor.bytes, tensor.dtype.bits, *files, *tensor.shape]]

    def _memory_lines(self, seed: int) -> JobLines:
        """An output with an input's name is that input, changed in place."""
        lines: JobLines = []
        numbers: dict[str, range] = {}
        outputs = {parameter.name: parameter for parameter in self._definition.outputs}
        for name in self._inputs | self._outputs:
            members = self._inputs.get(name) or self._outputs.get(name, [])
            numbers[name] = range(len(lines), len(lines) + len(members))
            for tensor in members:
                lines += self._tensor_line(len(lines), tensor, outputs.get(name), seed)
        arguments = [(p, self._inputs) for p in self._definition.inputs]
        arguments += [(p, self._outputs) for p in self._definition.outputs]
        for parameter, side in arguments:
            members_at = numbers[parameter.name] if side[parameter.name] else ()
            lines.append(["argument", int(parameter.is_list), *members_at])
        if self._computed:
            number, size = sum(map(len, numbers.values())), 8 * _SHAPE_WORDS * len(self._computed)
            (first := self._scratch / "shapes.in").write_bytes(bytes([0xFF]) * size)
            files = [first, self._scratch / "shapes", 1]
            lines += [["tensor", "the computed shapes", size, 64, *files], ["shapes", number]]
        return lines

    def run(self, child: Child, settings: Settings, seed: int, emulation: Emulation) -> Answer:
        sides = (*self._inputs.values(), *self._outputs.values())
        total = sum(tensor.bytes for members in sides for tensor in members)
        if total > settings.memory << 19:
            raise Error(
                f"emulate: the tensors take {total >> 20} MiB, which is over half of the limit "
                f"of {settings.memory}; raise it with --memory"
            )
        lines: JobLines = [
            ["auto_sync", int(settings.auto_sync)],
            ["allowance_bytes", settings.padding],
            ["tiling_key", emulation.tiling_key],
            ["block_dim", emulation.block_dim],
            ["workspace_bytes", emulation.workspace_bytes],
            ["tiling", self._scratch / "tiling"],
        ]
        answer = child.run("launch", lines + self._memory_lines(seed), self._scratch, total)
        emulation.kernel_ran = True
        if answer.result is not None:
            self._take_results(answer, child, emulation)
        return answer

    def _take_computed_shapes(self) -> None:
        if not self._computed:
            return
        words = np.fromfile(self._scratch / "shapes", np.uint64).reshape(-1, _SHAPE_WORDS)
        for tensor, row in zip(self._computed, words, strict=True):
            head, *lengths = map(int, row)
            rank = head & 0x7FFFFFFF  # The next bit says only that the words have 64.
            if rank <= len(lengths) and math.prod(lengths[:rank]) <= math.prod(tensor.shape):
                tensor.shape = tuple(lengths[:rank])

    def _take_results(self, answer: Answer, child: Child, emulation: Emulation) -> None:
        emulation.has_ended = answer.result["has_ended"]
        buffers = answer.result["buffers"]
        names = child.lines.fill([buffer["name"] for buffer in buffers])
        emulation.buffers = [b | {"name": name} for b, name in zip(buffers, names, strict=True)]
        emulation.loads = [dict(zip(_LOADS, load, strict=True)) for load in answer.result["loads"]]
        emulation.written = dict(zip(self._results, answer.result["written"], strict=False))
        self._take_computed_shapes()
        for parameter in self._definition.outputs:
            arrays = []
            for tensor in self._outputs[parameter.name]:
                flat = np.fromfile(self._results[tensor.name], tensor.dtype.numpy)
                tensor.given = (
                    flat[: math.prod(tensor.shape)].reshape(tensor.shape)
                    if tensor.dtype.in_numpy
                    else flat
                )
                arrays.append(tensor.given)
            if arrays:
                emulation.outputs[parameter.name] = arrays if parameter.is_list else arrays[0]
