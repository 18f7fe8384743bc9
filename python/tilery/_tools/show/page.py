"""Reviews as one HTML page that needs no other file, and runs no script."""

from collections.abc import Sequence

from tilery._tools.show import picture, words
from tilery._tools.show.escape import as_html
from tilery._tools.show.review import Review

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2128; margin: 2em auto; padding: 0 1em;
       max-width: 1300px; overflow-wrap: anywhere }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr));
       gap: 2.5em }
section { max-width: 640px }
h3 { margin: 1.4em 0 0.3em; font-size: 1em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 2px 14px 2px 0; text-align: left; vertical-align: top;
         border-bottom: 1px solid #e1e4e8 }
.right, th, td:first-child { white-space: nowrap }
.right { text-align: right }
figure { margin: 0 0 0.6em }
figcaption, footer { color: #57606a; font-size: 13px }
footer { margin-top: 2em }
svg { display: block; border: 1px solid #d0d7de }
.work { background: repeating-linear-gradient(45deg, #fff 0 4px, #d8dee4 4px 6px) }
.tile { stroke: #fff; stroke-width: 0.5 }
g:hover .tile { stroke: #000; stroke-width: 1.5 }
text { font-size: 10px; text-anchor: middle }
line { stroke: #000; stroke-dasharray: 5 4 }
ul { margin: 0; padding: 0.5em 0.8em 0.5em 1.8em; border-radius: 6px }
.sound { background: #e6f6ea }
.faulty { background: #fde8e7 }
"""


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    sides = [' class="right"' if heading.startswith(">") else "" for heading in headings]

    def line(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(sides, cells, strict=True)
        return (
            f"<tr>{''.join(f'<{tag}{side}>{as_html(cell)}</{tag}>' for side, cell in pairs)}</tr>"
        )

    head = line("th", [heading.removeprefix(">") for heading in headings])
    return f"<table>{head}{''.join(line('td', row) for row in rows)}</table>"


def _section(review: Review, highest_load: float) -> str:
    verdict = "".join(f"<li>{as_html(line)}</li>" for line in words.verdict_lines(review))
    return (
        f"<section><h2>{as_html(review.label)}</h2>"
        f'<h3>Findings</h3><ul class="{"sound" if review.ok else "faulty"}">{verdict}</ul>'
        f"<h3>Load on each core</h3>{picture.draw_loads(review.loads, highest_load)}"
        f"<h3>Work, coloured by core</h3>{''.join(picture.draw_work(review.plan))}"
        f"<h3>Memory of each core, in bytes</h3>"
        f"{table(words.LEDGER_HEADINGS, words.ledger_rows(review))}</section>"
    )


def frame(title: str, body: str, footer: str) -> str:
    """`body` is HTML, and the other two are text."""
    title = as_html(title)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
        """style-src 'unsafe-inline'">"""
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>{body}"
        f"<footer>{as_html(footer)}</footer></html>\n"
    )


def make_page(reviews: Sequence[Review]) -> str:
    highest = max(review.figures["busiest_load"] for review in reviews)
    figures = table(["", *(f">{review.label}" for review in reviews)], words.figure_rows(reviews))
    return frame(
        words.title_of(reviews[0]),
        f"{figures}<main>{''.join(_section(review, highest) for review in reviews)}</main>",
        "Loads are modelled, not measured. Hatching marks where there is no tile. "
        "Point at a tile to see its place.",
    )
