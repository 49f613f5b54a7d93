"""The README's chart, from times that `pytest bench --save` wrote: chart.py TIMES.json OUT.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

CASES = {
    "1x256x13x13 1,2,4": "One small feature map\n256×13×13, max",
    "32x512x14x14 1,2,4": "A batch of feature maps\n32×512×14×14, max",
    "1x3x1080x1920 224 uint8 last mean adaptive bin": "A photograph to 224×224\n1080p uint8, mean",
    "1x2x480000 2000 adaptive": "A waveform to 2,000 bins\n2×480,000, max",
    "1x1x2048x2048 16 nanmean nan": "A raster with no-data\n2048×2048, nanmean",
    "32x256x13x13 4,2,1 layer last relu": "A training step\n32×256×13×13, max",
}
SHOWN_PEERS = 3


def words(seconds):
    return f"{seconds * 1e6:.3g} µs" if seconds < 1e-3 else f"{seconds * 1e3:.3g} ms"


def draw(rows):
    times = {row["case"]: row["seconds"] for row in rows if row["threads"] == 1}
    figure, panels = plt.subplots(3, 2, figsize=(10, 6.6), layout="constrained")
    for ax, (case, title) in zip(panels.flat, CASES.items(), strict=True):
        seconds = times[case]
        peers = [name for name in seconds if not name.startswith(("sppool", "floor"))]
        names = ["sppool", *sorted(peers, key=seconds.get)[:SHOWN_PEERS]]
        values = [seconds[name] for name in names]
        bars = ax.barh(names, values, color=["C1", *["0.7"] * SHOWN_PEERS])
        ax.bar_label(bars, list(map(words, values)), padding=3)
        ax.set(
            xlim=(0, 1.25 * max(values)), ylim=(SHOWN_PEERS + 0.5, -0.5), xticks=[], frame_on=False
        )
        ax.set_title(title, loc="left", fontsize=10, fontweight="bold")
        ax.tick_params(left=False)
    figure.suptitle("Time on one thread, against the fastest peers. Shorter is faster.")
    return figure


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text())).savefig(sys.argv[2], dpi=85)
