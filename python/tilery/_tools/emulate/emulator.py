"""One operator on one chip: built once, and then run on any number of cases."""

import json
import math
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

from tilery._core import Error
from tilery._files.access import naming
from tilery._tools.emulate import comparison, fields
from tilery._tools.emulate.cache import cached, digest
from tilery._tools.emulate.child import Answer, Child
from tilery._tools.emulate.chips import Chip
from tilery._tools.emulate.definition import read_definition
from tilery._tools.emulate.errors import BuildError
from tilery._tools.emulate.host_build import build_header, build_host
from tilery._tools.emulate.host_call import HostCall
from tilery._tools.emulate.kernel_build import Kernel, unpack_key
from tilery._tools.emulate.launch import Launch
from tilery._tools.emulate.project import Project
from tilery._tools.emulate.results import Emulation, Finding
from tilery._tools.emulate.settings import Settings
from tilery._tools.emulate.tensors import Case

_MAX_BLOCKS = 65535
_GARBAGE = 0xA5


def _absorb(emulation: Emulation, answer: Answer) -> bool:
    """Whether the step got to its end."""
    emulation.findings += answer.findings
    emulation.advice += answer.advice
    emulation.printed += answer.printed
    emulation.hung |= answer.hung
    return answer.result is not None


def _describe(child: Child) -> Any:
    with tempfile.TemporaryDirectory(prefix="tilery-") as scratch:
        answer = child.run("describe", [], Path(scratch))
    if answer.result is None:
        raise BuildError(f"emulate: the host code cannot be loaded: {answer.findings[-1].message}")
    return answer.result


def _check_numbers(case: Case) -> None:
    if not isinstance(case.seed, int) or case.seed < 0:
        raise Error(f"emulate: the seed is {case.seed!r}, but must be a whole number of at least 0")
    tolerance = 0 if case.tolerance is None else case.tolerance
    if not isinstance(tolerance, int | float) or not 0 <= tolerance < math.inf:
        raise Error(f"emulate: the tolerance is {tolerance!r}, but must be finite and at least 0")


class Emulator:
    def __init__(self, folder: Path, chip: Chip, settings: Settings) -> None:
        with naming(folder):
            self.project = Project(folder.resolve(strict=True), chip, settings)
        self._module = build_host(self.project)
        self._host = Child(self._module.path, self.project, self._module.left_out)
        self._described = _describe(self._host)
        self.definition = read_definition(self._described["operators"], self.project)
        self._kernels: dict[Path, Child] = {}

    @property
    def is_declared_for_chip(self) -> bool:
        families = self.definition.families
        return not families or self.project.chip.family.lower() in families

    @cached_property
    def kernel(self) -> Kernel | None:
        own = self.definition
        source = self.project.kernel_source([*filter(None, [own.kernel_file]), own.name])
        names = [*filter(None, [own.kernel_entry]), own.name]
        return Kernel(self.project, source, names) if source else None

    @cached_property
    def _key_fields(self) -> list[dict[str, Any]]:
        """A tiling function may set its key by hand, and never see how the kernel declares it."""
        keys = self._described["key_layouts"]
        if not keys and self.kernel and (header := self.kernel.key_header()):
            module = build_header(self.project, header)
            keys = _describe(Child(module.path, self.project))["key_layouts"]
        if not keys:
            raise BuildError("emulate: the kernel is a template, but has no ASCENDC_TPL_ARGS_DECL")
        own = [key for key in keys if key["op"] == self.definition.name]
        return list((own or keys)[-1]["fields"])

    def _layout_of(self, tiled: dict[str, Any], size: int) -> fields.Layout | None:
        if tiled["layout"] or size == 0:
            return tiled["layout"] or None

        def find(out: Path) -> None:
            layout = fields.find_plain_struct(self._module.path, tiled["struct"], size)
            (out / "layout.json").write_text(json.dumps(layout))

        folder = cached(digest(self._module.path, tiled["struct"], size), find)
        return json.loads((folder / "layout.json").read_text()) or None

    def _name_fields(self, call: HostCall, tiled: Any, scratch: Path, emulation: Emulation) -> None:
        if (layout := self._layout_of(tiled, len(emulation.tiling_data))) is None:
            return
        emulation.fields = fields.decode(layout, emulation.tiling_data)
        if tiled["layout"] or call.tile("again", _GARBAGE).result is None:
            return
        again = dict(fields.flatten(fields.decode(layout, (scratch / "again").read_bytes())))
        unset = [
            name
            for name, value in fields.flatten(emulation.fields)
            if not isinstance(value, list) and str(again[name]) != str(value)
        ]
        if unset:
            emulation.advice.append(
                f"the tiling function never sets {', '.join(unset)}, which start as 0 only here"
            )

    def _build_kernel(self, kernel: Kernel, call: HostCall, tiled: Any) -> Child | None:
        """None if the key stands for no template arguments."""
        key, name = tiled["tiling_key"], self.definition.name
        arguments = unpack_key(key, self._key_fields) if kernel.is_template else []
        if arguments is None:
            return None
        classes = {each["op"]: each["layout"] for each in self._described["tiling_classes"]}
        layout = classes.get(f"{name}_{key}") or classes.get(name) or tiled["layout"]
        module = kernel.build(
            dtypes=call.combination.dtypes,
            key=key,
            template_arguments=arguments,
            layouts=[*classes.values(), *filter(None, [tiled["layout"]])],
            host_struct=layout["name"] if layout else tiled["struct"] or "UnregisteredTilingData",
        )
        child = Child(module, self.project, entry_place=kernel.entry_place)
        return self._kernels.setdefault(module, child)

    def _compare(self, call: HostCall, case: Case, child: Child, emulation: Emulation) -> None:
        if case.reference is None:
            return
        inputs: dict[str, Any] = {}
        for parameter in self.definition.inputs:
            arrays = [tensor.values(case.seed).copy() for tensor in call.inputs[parameter.name]]
            inputs[parameter.name] = arrays if parameter.is_list else next(iter(arrays), None)
        returned = comparison.call_reference(case.reference, inputs, call.attrs)
        tensors = {tensor.name: tensor for members in call.outputs.values() for tensor in members}
        for name, wanted in comparison.expected_by_name(returned, call.outputs).items():
            written = emulation.written[name]
            found = comparison.compare(tensors[name], wanted, written, case.tolerance, child.lines)
            emulation.findings += filter(None, [found])
        emulation.compared = True

    def _invalid(self, line: str, message: str) -> Finding:
        return Finding("invalid", self._host.lines.fill([line + message])[0])

    def _run_kernel(
        self, call: HostCall, case: Case, tiled: Any, scratch: Path, emulation: Emulation
    ) -> None:
        blocks, chip = tiled["block_dim"], self.project.chip
        has_work = any(tensor.bytes for members in call.outputs.values() for tensor in members)
        if blocks > _MAX_BLOCKS or (blocks == 0 and has_work):
            message = (
                f"the tiling sets the block dim to {blocks}, but it must be 1 to {_MAX_BLOCKS}"
            )
            emulation.findings.append(self._invalid(tiled["block_dim_line"], message))
            return
        if blocks > (cores := chip.numbers["vector_cores"]):
            emulation.advice.append(f"the block dim is {blocks}, but {chip.name} has {cores} cores")
        if self.kernel is None:
            return
        if (child := self._build_kernel(self.kernel, call, tiled)) is None:
            message = f"the key {tiled['tiling_key']} stands for none of the kernel's templates"
            emulation.findings.append(self._invalid(tiled["key_line"], message))
            return
        launch = Launch(self.definition, call.inputs, call.outputs, scratch)
        answer = launch.run(child, self.project.settings, case.seed, emulation)
        if _absorb(emulation, answer) and emulation.has_ended:
            self._compare(call, case, child, emulation)

    def _start(self) -> Emulation:
        definition, chip = self.definition, self.project.chip
        declared = f"it is declared for {', '.join(definition.families)}"
        if not definition.has_tiling:
            reasons = self._module.left_out or [declared] * (not self.is_declared_for_chip)
            lack = f"{definition.name} registers no tiling function for {chip.name}"
            raise BuildError("; ".join([f"emulate: {lack}", *reasons]))
        emulation = Emulation(definition.name, chip.name, ub_bytes=chip.ub_capacity)
        emulation.advice += [f"a source is left out: {why}" for why in self._module.left_out]
        if not self.is_declared_for_chip:
            emulation.advice.append(f"{chip.name} is not of the operator's families: {declared}")
        return emulation

    def run(self, case: Case, *, names_fields: bool = True) -> Emulation:
        _check_numbers(case)
        emulation = self._start()
        if case.reference and self.kernel is None:
            raise Error(f"{self.project.folder}: has no kernel, so there is nothing to compare")
        with (
            naming(Path(tempfile.gettempdir())),
            tempfile.TemporaryDirectory(prefix="tilery-") as name,
        ):
            scratch = Path(name)
            call = HostCall(self.definition, self._host, case, scratch)
            if not _absorb(emulation, call.infer()):
                return emulation
            emulation.tensors = call.describe_tensors()
            if not _absorb(emulation, answer := call.tile("tiling", 0)):
                return emulation
            tiled = answer.result
            emulation.tiling_key, emulation.block_dim = tiled["tiling_key"], tiled["block_dim"]
            emulation.workspace_bytes = tiled["workspace_bytes"]
            emulation.tiling_data = (scratch / "tiling").read_bytes()
            if names_fields:
                self._name_fields(call, tiled, scratch, emulation)
            self._run_kernel(call, case, tiled, scratch, emulation)
        return emulation
