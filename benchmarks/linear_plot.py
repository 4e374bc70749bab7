"""Draw the saved times of benchmarks.linear.

python -m benchmarks.linear_plot TIMES.json docs/linear.svg
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

from archflags_nvfp4._benchmark.turns import Time

PEERS = {"humming": "#0072b2", "cuBLAS bf16": "#e69f00"}
BAR = 0.4


def main() -> None:
    parser = argparse.ArgumentParser(description="Plot Linear's speed over its peers'.")
    parser.add_argument("times", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    run = json.loads(options.times.read_text())
    rows = sorted({result["m"] for result in run["results"]})

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(
        1, len(rows), figsize=(11, 3.2), sharex=True, sharey=True, layout="constrained"
    )
    for axis, m in zip(axes, rows, strict=True):
        results = [result for result in run["results"] if result["m"] == m]
        for index, (peer, colour) in enumerate(PEERS.items()):
            times = [result["microseconds"] for result in results]
            places = [place + (index - 0.5) * BAR for place in range(len(times))]
            speeds = [Time(*time[peer]).median / Time(*time["Linear"]).median for time in times]
            bars = axis.barh(places, speeds, BAR, color=colour, label=f"over {peer}")
            axis.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axis.set_yticks(range(len(results)), [f"{r['n']} × {r['k']}" for r in results])
        axis.axvline(1, color="black", linewidth=0.8, linestyle=":")
        axis.set(title=f"M = {m}", xmargin=0.2)  # room for the labels
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    axes[0].set_ylabel("weight, N × K")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle(f"Speed of Linear; above 1 it is faster ({run['setup']})")
    figure.savefig(options.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
