#!/usr/bin/env python3
"""Makes a Markdown table and a plot of the figures that `run.py --json` saved."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from run import lead


def fastest_peer(row: dict) -> str:
    return min((engine for engine in row if engine != "graphc" and "call" in row[engine]), key=lambda e: row[e]["call"])


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{2 if seconds < 1e-5 else 1 if seconds < 1e-4 else 0}f}"


def table(rows: dict) -> str:
    lines = [
        "| Case | graphc, µs | Fastest peer | µs | Lead | First call, s | JAX's | torch.compile's |",
        "|---|--:|---|--:|--:|--:|--:|--:|",
    ]
    for name, row in rows.items():
        peer = fastest_peer(row)
        firsts = [
            f"{row[e]['first']:.2f}" if "first" in row.get(e, {}) else "" for e in ("graphc", "jax", "torch.compile")
        ]
        cells = [
            name,
            microseconds(row["graphc"]["call"]),
            peer,
            microseconds(row[peer]["call"]),
            f"{lead(row):.2f}",
            *firsts,
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(rows: dict, path: Path) -> None:
    names = sorted(rows, key=lambda name: lead(rows[name]))
    figure = Figure(figsize=(7, 0.28 * len(names) + 0.8), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, [lead(rows[name]) for name in names], color="#3b6ea5")
    axes.bar_label(
        bars, [f"{lead(rows[name]):.1f} ({fastest_peer(rows[name])})" for name in names], padding=3, fontsize=8
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.25, y=0.01)
    axes.set_xlabel("the fastest peer's time over graphc's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("--plot", type=Path, metavar="FILE")
    args = parser.parse_args()
    rows = json.loads(args.figures.read_text())
    print(table(rows))
    if args.plot:
        plot(rows, args.plot)


if __name__ == "__main__":
    main()
