"""Draws what `scripts/bench --json` has printed: each workload against its best peer.

usage: chart.py OUT.svg RESULTS.json...
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from matplotlib import pyplot

# These are floors and fixed limits, and not something that a user could choose instead.
NOT_PEERS = ("limit", "memcpy", "bare ", "its matmuls", "reading")
MET, MISSED = "#2a7f62", "#c8553d"


def chosen(rows: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Of a workload's rows that have a target, the one with the strongest rival."""
    best: dict[str, dict[str, Any]] = {}
    for row in rows:
        name = row["name"].removesuffix(", composite").removesuffix(", C++")
        is_detail = re.match(r"scale|(?!sweep).*(Python|eager)$", name)
        is_case = row["against"] in ("NumPy", "PyTorch") and re.search(r"\d+x\d+", name)
        if row["target"] is None or is_detail or is_case or row["against"].startswith(NOT_PEERS):
            continue
        if name not in best or row["ratio"] < best[name]["ratio"]:
            best[name] = row
    return best


def main(out: str, *results: str) -> None:
    rows = chosen([row for path in results for row in json.loads(Path(path).read_text())])
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "opchain", "font.size": 9}
    figure, axes = pyplot.subplots(figsize=(8.5, 0.22 * len(rows) + 0.9), layout="constrained")
    labels = [f"{name} ({row['against']})" for name, row in rows.items()]
    for label, row in zip(labels, rows.values(), strict=True):
        axes.barh(label, row["ratio"] - 1, 0.7, 1, color=MET if row["met"] else MISSED)
    targets = [row["target"] for row in rows.values()]
    axes.plot(targets, labels, "k|", markersize=11, markeredgewidth=1.5, label="Target")
    axes.barh(labels[0], 0, left=1, color=MET, label="Met")
    axes.barh(labels[0], 0, left=1, color=MISSED, label="Missed")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", xlabel="opchain's speed over its rival's", ylim=(len(rows), -1))
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.legend(loc="upper left", frameon=False)
    figure.savefig(out, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
