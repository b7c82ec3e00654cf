"""Run the notebooks, and keep in each what reads without a kernel: text and stills.

`python -m tools.stills 05` does only those whose names hold 05. The real-model lesson needs torch and
transformers for its last output.
"""

import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"


def executed(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """The notebook after a run from top to bottom, in an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"store_widget_state": False, "record_timing": False, "coalesce_streams": True}
        return nbclient.execute(notebook, cwd=folder, **options)


def _keep_stills(notebook: nbformat.NotebookNode) -> None:
    """A widget with no kernel shows as an error, and a still's HTML repeats its PNG."""
    notebook.metadata.pop("language_info", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [
                output
                for output in cell.outputs
                if WIDGET not in output.get("data", {}) and output.get("name") != "stderr"
            ]
            for data in (output.get("data", {}) for output in cell.outputs):
                if "image/png" in data:
                    data.pop("text/html", None)


def main(pattern: str = "") -> None:
    for path in NOTEBOOKS:
        if pattern in path.name:
            notebook = executed(nbformat.read(path, 4))
            _keep_stills(notebook)
            nbformat.write(notebook, path)
            print(f"{path.name}: {path.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main(*sys.argv[1:])
