"""All that one run of an operator gives."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str


@dataclass
class Emulation:
    """`findings` are faults. `advice` is what shipped kernels also do, and get right answers."""

    op: str
    target: str
    findings: list[Finding] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    tensors: list[dict[str, Any]] = field(default_factory=list)  # Each one's dtype and shape.

    # From the tiling function.
    tiling_key: int | None = None
    block_dim: int | None = None
    workspace_bytes: int | None = None
    tiling_data: bytes = b""
    fields: dict[str, Any] = field(default_factory=dict)

    # From the kernel.
    kernel_ran: bool = False
    has_ended: bool = False  # Whether every block ran to its end.
    outputs: dict[str, Any] = field(default_factory=dict)
    ub_bytes: int = 0
    buffers: list[dict[str, Any]] = field(default_factory=list)
    loads: list[dict[str, int]] = field(default_factory=list)
    written: dict[str, list[dict[str, Any]]] = field(default_factory=dict, repr=False)

    compared: bool = False
    hung: bool = False
    printed: str = ""

    @property
    def ok(self) -> bool:
        return not self.findings

    def to_dict(self) -> dict[str, Any]:
        shown = {k: v for k, v in vars(self).items() if k not in ("outputs", "written", "hung")}
        findings = list(map(asdict, self.findings))
        return {"ok": self.ok, **shown, "findings": findings, "tiling_data": self.tiling_data.hex()}
