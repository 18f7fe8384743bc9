"""Runs one step of the author's code in a process of its own, and reads what it reports."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilery._tools.emulate import toolchain
from tilery._tools.emulate.errors import BuildError, RefusedError
from tilery._tools.emulate.lines import Lines
from tilery._tools.emulate.project import Project
from tilery._tools.emulate.results import Finding

JobLines = list[list[Any]]

_MAX_PRINTED_BYTES = 1 << 14
_SPARE_FILE_BYTES = 64 << 20
_SIGNALS = {
    signal.SIGSEGV: "touches memory that it does not have",
    signal.SIGBUS: "touches memory that it does not have",
    signal.SIGFPE: "divides an integer by zero",
    signal.SIGABRT: "aborts",
    signal.SIGXFSZ: "prints or writes without end",
}


@dataclass
class Answer:
    result: Any = None  # None if the step did not get to its end.
    findings: list[Finding] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    printed: str = ""
    hung: bool = False


def _write_job(path: Path, lines: Iterable[Sequence[Any]]) -> None:
    """See cann/runner/job.hpp."""
    text = ""
    for name, *words in lines:
        quoted = ('"' + re.sub(r'["\\]', r"\\\g<0>", str(word)) + '"' for word in words)
        text += f"{name} {len(words)} {' '.join(quoted)}\n"
    path.write_bytes(os.fsencode(text))


def _read_report(path: Path) -> dict[str, list[Any]]:
    report: dict[str, list[Any]] = {}
    for line in path.read_text("utf-8", "replace").split("\n") if path.exists() else []:
        with suppress(ValueError):  # A crash may cut the last line short.
            ((name, value),) = json.loads(line).items()
            report.setdefault(name, []).append(value)
    return report


def _with_blocks(message: str, blocks: list[int]) -> str:
    runs: list[list[int]] = []
    for block in blocks:
        if runs and runs[-1][1] == block - 1:
            runs[-1][1] = block
        else:
            runs.append([block, block])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    listed = ", ".join(words[:6] + ["..."] * (len(words) > 6))
    return f"{message} (block{'s' * (len(blocks) > 1)} {listed})" if blocks else message


class Child:
    """The author's module, and the runner that loads it."""

    def __init__(
        self,
        module: Path,
        project: Project,
        left_out: Sequence[str] = (),
        entry_place: str = "the host code",
    ) -> None:
        self._left_out = left_out
        self.module = module
        self.lines = Lines(module, project.folder, entry_place)
        self._project = project

    def _execute(self, job: Path, printed: Path) -> int | None:
        """The exit status, or None for code that slept or waited far beyond its time."""
        with printed.open("wb") as file:
            process = subprocess.Popen(
                [toolchain.RUNNER, job],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=job.parent,
                start_new_session=True,
            )
        try:
            return process.wait(10 + 10 * self._project.settings.timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError):  # Whatever it started goes with it.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _crash(self, report: dict[str, list[Any]], status: int | None, answer: Answer) -> Finding:
        stage = report.get("stage", ["definition"])[-1]
        crash = report.get("crash", [{"signal": -(status or 0), "block": -1, "stack": []}])[0]
        number, settings = crash["signal"], self._project.settings
        answer.hung = status is None or number in (signal.SIGPROF, signal.SIGXCPU)
        thrown = re.search(r"instance of '(.*)'(?:\s*what\(\):\s*(.*))?", answer.printed)
        if answer.hung:
            what = f"hangs: it has not ended within the timeout of {settings.timeout:g} seconds"
        elif thrown and "bad_alloc" in thrown[1]:
            what = f"needs more than the limit of {settings.memory} MiB of memory"
        elif thrown:
            what = f"throws {thrown[1]}" + (f": {thrown[2]}" if thrown[2] else "")
        elif number > 0:
            what = f"{_SIGNALS.get(number, 'is stopped')} ({signal.strsignal(number)})"
        else:
            what = f"exits with status {status}"
        place = f"{{line [{','.join(map(str, crash['stack']))}]}}: " if any(crash["stack"]) else ""
        (message,) = self.lines.fill([f"{place}the {stage} {what}"])
        return Finding("crash", _with_blocks(message, [crash["block"]] * (crash["block"] >= 0)))

    def _take_notes(self, notes: list[dict[str, Any]], answer: Answer) -> None:
        """Notes that differ only in their numbers are one fault, reached by several paths."""
        latest = list({note["id"]: note for note in notes}.values())
        merged: dict[str, tuple[str, str, set[int]]] = {}
        for note, message in zip(
            latest, self.lines.fill([n["message"] for n in latest]), strict=True
        ):
            fault = note["kind"] + re.sub(r"\[[-0-9:]*\]|(?<= )-?[0-9]+", "", message)
            merged.setdefault(fault, (note["kind"], message, set()))[2].update(note["blocks"])
        for kind, message, blocks in merged.values():
            if kind == "advice":
                answer.advice.append(_with_blocks(message, sorted(blocks)))
            else:
                answer.findings.append(Finding(kind, _with_blocks(message, sorted(blocks))))

    def run(self, step: str, lines: JobLines, scratch: Path, result_bytes: int = 0) -> Answer:
        settings = self._project.settings
        job, report_file, printed = (
            scratch / f"{step}.{kind}" for kind in ("job", "report", "out")
        )
        report_file.unlink(missing_ok=True)
        common: JobLines = [
            ["step", step],
            ["module", self.module],
            ["report", report_file],
            ["cpu_milliseconds", max(round(1000 * settings.timeout), 1)],
            ["memory_bytes", settings.memory << 20],
            ["file_bytes", result_bytes + _SPARE_FILE_BYTES],
        ]
        _write_job(job, [*common, *self._project.chip.job_lines(), *lines])
        status = self._execute(job, printed)
        report = _read_report(report_file)
        with printed.open("rb") as file:
            file.seek(max(printed.stat().st_size - _MAX_PRINTED_BYTES, 0))
            answer = Answer(printed=file.read().decode("utf-8", "replace"))

        if "out_of_scope" in report:
            raise BuildError(f"emulate: out of scope: {self.lines.fill(report['out_of_scope'])[0]}")
        if "refused" in report:
            reasons = self.lines.fill(report.get("log", [])[:3]) or answer.printed.splitlines()[-1:]
            because = "; ".join(reasons) or "it logs no reason"
            raise RefusedError(f"emulate: the {report['refused'][0]} refuses this case: {because}")
        self._take_notes(report.get("note", []), answer)
        if "finished" in report:
            answer.result = report["result"][0]
        elif missing := re.search(r"undefined symbol: (\w+)", answer.printed):
            name = toolchain.run_tool("c++filt", [missing[1]]).stdout.strip()
            lack = f"emulate: no source that could be built here defines {name}"
            raise BuildError("; ".join([lack, *self._left_out[:1]]))
        else:
            answer.findings.append(self._crash(report, status, answer))
        return answer
