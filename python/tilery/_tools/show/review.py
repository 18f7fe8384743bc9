"""A plan or a record, with all that is known about it. This is what the command line shows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tilery import _core
from tilery._ops._types import Target
from tilery.ascend._records import Record, walk

ASCEND_MEMORIES = ("ub", "l1", "l0a", "l0b", "l0c")

# What `--json` prints beside a plan's own keys.
REPORT_KEYS = ("ok", "findings", "advice", "ledger", "figures", "replay", "vendor", "record")


@dataclass(frozen=True)
class LedgerLine:
    memory: str
    used: int
    size: int | None  # None for main memory, and for one that the target lacks.
    items: str


@dataclass
class Review:
    label: str
    plan: dict[str, Any]
    findings: list[_core.Finding]
    advice: list[str] = field(default_factory=list)
    record: Record | None = None
    replay: dict[str, Any] | None = None

    @classmethod
    def of_plan(cls, label: str, plan: Any) -> "Review":
        return cls(label, _core.complete_plan(plan), _core.check(plan), _core.plan_advice(plan))

    @classmethod
    def of_record(
        cls, label: str, op: str, problem: dict[str, Any], target: Target, record: Record
    ) -> "Review":
        walked = walk(op, problem, target, record)
        return cls(label, walked.to_dict(), walked.findings, walked.advice, record)

    def run_replay(self, **inputs: Any) -> None:
        """`inputs` are what a problem's JSON form cannot hold, such as a sparse map."""
        self.replay = _core.replay(self.plan | {"problem": self.plan["problem"] | inputs})

    @property
    def ok(self) -> bool:
        return not self.findings and (self.replay is None or self.replay["ok"])

    @cached_property
    def loads(self) -> list[float]:
        return _core.core_loads(self.plan)

    @property
    def imbalance(self) -> float:
        """The busiest core's load, over an even share."""
        total = sum(self.loads)
        return max(self.loads) * len(self.loads) / total if total > 0 else 1

    @cached_property
    def figures(self) -> dict[str, float]:
        cores = range(len(self.loads))
        return {
            "cores": len(cores),
            "busy_cores": len({t["core"] for t in self.plan["tiles"] if t["core"] in cores}),
            "tiles": len(self.plan["tiles"]),
            "busiest_load": max(self.loads, default=0),
            "even_load": sum(self.loads) / max(len(cores), 1),
            "imbalance": self.imbalance,
            "merge_bytes": self.plan["merge_bytes"],
            "workspace_bytes": self.plan["workspace_bytes"],
        }

    @cached_property
    def ledger(self) -> list[LedgerLine]:
        target, buffers = self.plan["target"], self.plan["buffers"]
        usual = ASCEND_MEMORIES if target["kind"] == "ascend" else ()
        used = _core.memory_use(self.plan)
        lines = []
        for memory in dict.fromkeys([*usual, *used]):
            own = [buffer for buffer in buffers if buffer["memory"] == memory]
            items = " + ".join(f"{b['name']} {b['copies']} x {b['bytes']}" for b in own)
            size = target.get(f"{memory}_bytes")
            lines.append(LedgerLine(memory, used.get(memory, 0), size, items or "none declared"))
        return lines

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "findings": [{"kind": f.kind, "message": f.message} for f in self.findings],
            "advice": self.advice,
            "ledger": [vars(line) for line in self.ledger],
            "figures": self.figures,
            "replay": self.replay,
        }
