"""From a key press on the threshold slider to new pixels, in real JupyterLab. Needs Chromium.

The peers are an ipywidgets Output that redraws matplotlib from ready-made data, so they compute nothing.
"""

import statistics
import tempfile

from benchmarks.timing import print_table
from tests.browser.lab import jupyterlab

STEPS, TURNS = 10, 3
SETUP = """
import ipywidgets, matplotlib.pyplot as plt, numpy as np, opviz as ov

x = np.random.default_rng(0).standard_normal((4096, 4096), np.float32)
counts, edges = np.histogram(x, 256)

def redraw(threshold, panels):
    figure = plt.figure()
    axes = figure.subplots(panels, panels, squeeze=False).ravel()
    axes[0].stairs(counts, edges, fill=True)
    axes[0].vlines([-threshold, threshold], 0, counts.max())
    if panels > 1:
        axes[1].step(edges, edges.clip(-threshold, threshold))
        axes[2].plot(edges[1:], counts)
        axes[3].imshow(x[:256, :256])
    plt.show()

def peer(panels):
    return ipywidgets.interactive(redraw, threshold=(0.0, 8.0, 0.1), panels=ipywidgets.fixed(panels))
"""
RIVALS = {
    "ClipExplorer, 4096 × 4096": "ov.widgets.ClipExplorer(x, threshold=3)",
    "ClipExplorer, 256 × 256": "ov.widgets.ClipExplorer(x[:256, :256], threshold=3)",
    "Output, four like panels": "peer(2)",
    "Output, the histogram alone": "peer(1)",
}
STEP = """async cell => {
    const image = () => cell.querySelector(".jupyter-widgets img"), before = image()?.src;
    const changed = new Promise(done => new MutationObserver((records, observer) => {
        const painted = records.some(record => record.target.matches("canvas"));
        if (painted || (image() && image().src !== before)) observer.disconnect(), done(image()?.decode());
    }).observe(cell, {subtree: true, childList: true, attributeFilter: ["width", "src"]}));
    const handle = [...cell.querySelectorAll(".noUi-handle")].at(-1), start = performance.now();
    handle.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowLeft", bubbles: true}));
    await changed;
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


def medians():
    with tempfile.TemporaryDirectory() as folder, jupyterlab(folder) as lab, lab.notebook() as notebook:
        notebook.run(SETUP)
        cells = {name: notebook.run(code) for name, code in RIVALS.items()}
        times = {name: [] for name in RIVALS}
        for _ in range(TURNS):
            for name, cell in cells.items():
                cell.locator(".noUi-handle").last.scroll_into_view_if_needed()
                notebook.page.wait_for_timeout(3000)  # for the last rival's still
                for _ in range(STEPS):
                    times[name].append(cell.evaluate(STEP))
                    notebook.page.wait_for_timeout(100)
    return {name: statistics.median(steps) for name, steps in times.items()}


def main():
    times = medians()
    ours = next(iter(times.values()))
    targets = ["", "≥ 0.5×", "≥ 3×", "≥ 3×"]
    print_table(
        ["A slider step", "median, ms", "over the first", "target"],
        (
            (name, f"{ms:.0f}", f"{ms / ours:.1f}×", target)
            for (name, ms), target in zip(times.items(), targets, strict=True)
        ),
    )


if __name__ == "__main__":
    main()
