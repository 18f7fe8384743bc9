"""Results as a table and as a chart."""

from collections.abc import Sequence
from pathlib import Path

from rich.table import Table
from rich.text import Text

from tilery._bench.measure import PeerResult, Result
from tilery._core import Error
from tilery._files.access import replacing

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def _fastest_peer(result: Result) -> PeerResult | None:
    return min(result.peers, key=lambda peer: peer.seconds, default=None)


def make_table(results: Sequence[Result], table: Table) -> Table:
    with_peers = any(result.peers for result in results)
    table.add_column("workload")
    table.add_column("kernel")
    for heading in ("time", "rate", "share of ceiling", "error"):
        table.add_column(heading, justify="right")
    if with_peers:
        table.add_column("speed-up over the fastest peer")
    for result in results:
        verdict = f"{result.error:.1e}" if result.error else "exact"
        cells = [
            Text(f"{result.op} {result.workload}"),
            Text(result.kernel),
            Text(_duration(result.seconds)),
            Text(f"{result.rate / 1e9:.1f} G{result.unit}"),
            Text(f"{result.share:.0%} {'+'.join(result.ceilings)}"),
            Text(verdict) if result.ok else Text(f"{verdict} FAILED", style="bold red"),
        ]
        if peer := _fastest_peer(result):
            cells.append(Text(f"{peer.seconds / result.seconds:5.2f}x {peer.name}"))
        table.add_row(*cells)
    return table


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise Error(f"{path}: a plot's name must end in one of {', '.join(_PLOT_SUFFIXES)}")
    if not path.parent.is_dir():
        raise Error(f"{path}: the folder does not exist")


def write_plot(results: Sequence[Result], path: Path, title: str) -> None:
    from matplotlib.figure import Figure  # Slow to import, and seldom needed.

    figure = Figure(figsize=(9, 1.4 + 0.32 * len(results)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(results)), [100 * r.share for r in results], 0.7, label="tilery")
    peers = {
        row: 100 * result.share * result.seconds / peer.seconds
        for row, result in enumerate(results)
        if (peer := _fastest_peer(result))
    }
    if peers:
        axes.barh(list(peers), list(peers.values()), 0.3, label="fastest peer")
        figure.legend(loc="outside lower right", ncols=2)
    names = [f"{result.op} {result.workload}" for result in results]
    axes.set_yticks(range(len(results)), names, parse_math=False)
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.axvline(100, color="grey", linestyle=":")
    axes.set_xlabel("share of this machine's ceiling (%)")
    axes.set_title(title)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)
