"""One call of an operator's host functions: inference, then the parse step and tiling."""

from pathlib import Path
from typing import Any

from tilery._core import Error
from tilery._tools.emulate.attributes import attr_lines, complete_attrs, unset_attrs
from tilery._tools.emulate.child import Answer, Child, JobLines
from tilery._tools.emulate.definition import Combination, Definition, Parameter
from tilery._tools.emulate.dtypes import BY_CODE, UNDEFINED
from tilery._tools.emulate.tensors import (
    Arguments,
    Case,
    Shape,
    make_inputs,
    make_members,
    stated_dtypes,
    stated_formats,
    stated_shapes,
)


class HostCall:
    def __init__(self, definition: Definition, child: Child, case: Case, scratch: Path) -> None:
        self._definition = definition
        self._child = child
        self._case = case
        self._scratch = scratch
        self.attrs = complete_attrs(definition, case.attrs)
        self._candidates = [
            Combination(declared.dtypes, declared.formats | stated_formats(case))
            for declared in definition.combinations_with(stated_dtypes(definition, case))
        ]
        self.combination = self._candidates[0]
        self.inputs = make_inputs(definition, case, self.combination)
        self.outputs = {
            p.name: make_members(p, self.combination, self._shapes_before_inference(p))
            for p in definition.outputs
        }

    def _shapes_before_inference(self, output: Parameter) -> list[Shape]:
        if stated := stated_shapes(output, self._case):
            return stated
        if followed := self.inputs.get(output.shape_follows or output.name):
            return [tensor.shape for tensor in (followed if output.is_list else followed[:1])]
        lists = [self.inputs[p.name] for p in self._definition.inputs if p.is_list]
        if not self._definition.infers_shapes or (output.is_list and not lists):
            each = ", once for each of its tensors" if output.is_list else ""
            raise Error(
                f"emulate: {self._definition.name} cannot infer {output.name}; "
                f"give --shape {output.name}=...{each}"
            )
        return [()] * (len(lists[0]) if output.is_list else 1)

    def _lines(self, *, with_outputs: bool) -> JobLines:
        """See cann/runner/host/call.cpp."""
        lines: JobLines = [
            ["op", self._definition.name],
            ["input_counts", *map(len, self.inputs.values())],
            ["output_counts", *map(len, self.outputs.values())],
            *attr_lines(self._definition, self.attrs),
        ]
        for parameter in self._definition.inputs:
            for tensor in self.inputs[parameter.name]:
                file = self._scratch / f"{len(lines)}.values" if parameter.needs_values else ""
                if file:
                    tensor.values(self._case.seed).tofile(file)
                lines.append(["input", tensor.dtype.code, tensor.format, file, *tensor.shape])
        for tensor in (tensor for members in self.outputs.values() for tensor in members):
            code, shape = (tensor.dtype.code, tensor.shape) if with_outputs else (UNDEFINED, ())
            lines.append(["output", code, tensor.format, "", *shape])
        return lines

    def _settle_dtypes(self, inferred: dict[str, list[dict[str, Any]]], answer: Answer) -> None:
        """Only declared combinations are ever built, so inference chooses among them."""
        codes = {name: members[0]["dtype"] for name, members in inferred.items()}
        wanted = {name: BY_CODE[code] for name, code in codes.items() if code in BY_CODE}

        def fits(combination: Combination) -> bool:
            dtypes = combination.dtypes
            return all(dtypes[name] == self.combination.dtypes[name] for name in given)

        given = [name for name, members in self.inputs.items() if members]
        candidates = list(filter(fits, self._candidates))
        agreeing = [each for each in candidates if wanted.items() <= each.dtypes.items()]
        self.combination = (agreeing or candidates)[0]
        for name, members in self.outputs.items():
            dtype = self.combination.dtypes[name]
            others = sorted({each.dtypes[name].name for each in agreeing} - {dtype.name})
            if wanted.get(name, dtype) != dtype:
                answer.advice.append(
                    f"dtype inference makes {name} {wanted[name].name}, but it runs as "
                    f"{dtype.name}, which the definition declares"
                )
            elif others:
                answer.advice.append(
                    f"{name} runs as {dtype.name}; --dtype can make it {', '.join(others)}"
                )
            for tensor in members:
                tensor.dtype, tensor.format = dtype, self.combination.formats[name]

    def _settle_shapes(self, inferred: dict[str, list[dict[str, Any]]], answer: Answer) -> None:
        for parameter in self._definition.outputs:
            name = parameter.name
            is_given = name in self._case.shapes or self.inputs.get(name)
            for tensor, result in zip(self.outputs[name], inferred[name], strict=True):
                shape = tuple(result["shape"])
                is_known = min(shape, default=0) >= 0
                # Follow gives a shape only where inference gives none.
                is_fixed = is_given or (
                    self.inputs.get(parameter.shape_follows) and not (shape and is_known)
                )
                if not is_fixed and not is_known:
                    raise Error(
                        f"emulate: shape inference leaves {name} as {list(shape)}; "
                        f"give its largest shape with --shape {name}=..."
                    )
                if not is_fixed:
                    tensor.shape = shape
                elif name in self._case.shapes and is_known and shape != tensor.shape:
                    answer.advice.append(
                        f"shape inference makes {tensor.name} {list(shape)}, but it runs as "
                        f"the given {list(tensor.shape)}"
                    )

    def infer(self) -> Answer:
        answer = self._child.run("infer", self._lines(with_outputs=False), self._scratch)
        for name in unset_attrs(self._definition, self._case.attrs):
            answer.advice.append(
                f"{name} has no default, and runs as {self.attrs[name]!r}; give --attr"
            )
        if answer.result is not None:
            results = iter(answer.result)
            inferred = {name: [next(results) for _ in each] for name, each in self.outputs.items()}
            self._settle_dtypes(inferred, answer)
            if self._definition.infers_shapes:
                self._settle_shapes(inferred, answer)
        return answer

    def tile(self, file: str, fill: int) -> Answer:
        """`fill` is the byte that the tiling's buffer holds at the start."""
        lines: JobLines = [["tiling", self._scratch / file], ["fill", fill]]
        return self._child.run("tile", self._lines(with_outputs=True) + lines, self._scratch)

    def describe_tensors(self) -> list[dict[str, Any]]:
        sides: dict[str, Arguments] = {"input": self.inputs, "output": self.outputs}
        return [
            {"name": t.name, "role": role, "dtype": t.dtype.name, "shape": list(t.shape)}
            for role, side in sides.items()
            for members in side.values()
            for t in members
        ]
