"""Draw the first table of docs/performance.md as docs/speed.svg: `python -m benchmarks.chart`."""

import itertools
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

_DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    lines = (_DOCS / "performance.md").read_text(encoding="utf-8").splitlines()
    start = next(number for number, line in enumerate(lines) if line.startswith("|"))
    table = itertools.takewhile(lambda line: line.startswith("|"), lines[start:])
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table)
    names = [row[0] for row in rows]
    ratios, aims = (
        [float(row[header.index(column)].strip("*x")) for row in rows]
        for column in ("our speed", "aim")
    )
    figure = Figure(figsize=(7, 1 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
    bars = axes.barh(names, ratios, color=colours)
    axes.bar_label(bars, fmt="%.2fx", label_type="center", color="white")
    axes.plot(aims, names, "k|", markersize=14, label="aim")
    axes.axvline(1, color="grey", linestyle=":", label="the fastest peer")
    axes.invert_yaxis()
    axes.set_xlabel("speed over the fastest of eager PyTorch, ONNX Runtime and OpenVINO")
    axes.legend(loc="lower right")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        figure.savefig(_DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
