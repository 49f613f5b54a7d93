"""The README's chart."""

import matplotlib.pyplot as plt
from peers import PEERS

FIXED_CASES = 8


def draw(rows, path):
    cases = list(rows)[:FIXED_CASES]
    figure, ax = plt.subplots(figsize=(8.5, 3.6), layout="constrained")
    for peer, marker in zip(PEERS, "x+^os", strict=True):
        ratios = [rows[case][peer] / rows[case]["sppool"] for case in cases]
        ax.plot(ratios, list(map(str, cases)), marker, label=peer, markerfacecolor="none")
    ax.axvline(1, color="k", label="sppool")
    ax.set(xscale="log", xlabel="time, as a multiple of sppool's (float32 max, one thread)")
    ticks = [1, 2, 5, 10, 20, 50, 100]
    ax.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    ax.set_ylabel("input and levels")
    ax.invert_yaxis()
    ax.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=90)
