"""Names come from users' files. Wherever one is shown, it stays one line of plain text."""

import html


def printable(text: str) -> str:
    """Spells out line breaks, terminal commands, and controls such as those of text direction."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_html(text: str) -> str:
    return html.escape(printable(text))
