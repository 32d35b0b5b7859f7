"""Draws docs/performance.svg from the tables of docs/performance.md, so that each figure is written once."""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

PAGE = Path(__file__).resolve().parent.parent / "docs/performance.md"
ROWS = [
    "trino-python-client, seconds",
    "Trino, seconds",
    "Trino, seconds of CPU for a GB",
    "CPU for a 1 KB poll, µs",
    "CPU for a GB of pages, ms",
    "Added to a poll, ms",
]


def figures(label: str) -> dict[str, float]:
    """The plain numbers in the row with that label, by their columns' names."""
    for table in re.findall(r"(?:^\|.*\n)+", PAGE.read_text(), re.MULTILINE):
        header, *rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
        for row in rows:
            if row[0] == label:
                cells = zip(header, row, strict=True)
                return {name: float(cell) for name, cell in cells if re.fullmatch(r"[\d.]+", cell)}
    raise LookupError(label)


def main() -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for number, label in enumerate(ROWS, 1):
        axes, values = figure.add_subplot(2, 3, number), figures(label)
        colours = ["#2f6fed" if name.startswith("Segue") else "#aab2bf" for name in values]
        axes.bar_label(axes.barh(list(values), list(values.values()), color=colours, height=0.6), padding=3)
        axes.set_title(label, loc="left", fontsize=11)
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "segue"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
