"""Writes Markdown."""

from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table. A column with no text in any row is left out."""
    rows = list(rows)
    used = [index for index in range(len(headings)) if any(row[index] for row in rows)]

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cells[index].replace("|", r"\|") for index in used) + " |"

    return "\n".join([line(headings), "|---" * len(used) + "|", *map(line, rows)])


def code_list(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def paragraphs(text: str | None) -> list[str]:
    """Return the paragraphs of a docstring, each on one line."""
    return [" ".join(part.split()) for part in (text or "").split("\n\n") if part.strip()]
