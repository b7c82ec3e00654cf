"""A set of exercises to hand out, and its answer key."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opviz.io.atomic import replacing
from opviz.labels import as_list
from opviz.learn import catalogue
from opviz.learn.exercises import Exercise


@dataclass(frozen=True, repr=False)
class Worksheet:
    """Numbered `exercises`, which print as Markdown. `key` is the same sheet with the answers."""

    exercises: Sequence[Exercise]
    solved: bool = False

    @property
    def key(self) -> "Worksheet":
        return replace(self, solved=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a notebook that checks its answers (`.ipynb`), or a page to print (`.md`)."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".ipynb", ".md"):
            raise ValueError(f"Cannot save a worksheet as {path}: end the name with .ipynb or .md.")
        text = repr(self) if suffix == ".md" else json.dumps(self._notebook(), indent=1, ensure_ascii=False)
        with replacing(path) as scratch:
            Path(scratch).write_text(text + "\n", encoding="utf-8")

    def __repr__(self) -> str:
        parts = [self._title]
        for number, exercise in enumerate(self.exercises, 1):
            parts += [f"## {number}. {exercise.name}", exercise.question]
            parts += [f"**Answer.** {exercise.solution()}"] * self.solved
        return "\n\n".join(parts)

    def _repr_markdown_(self) -> str:
        return repr(self)

    @property
    def _title(self) -> str:
        return "# Answer key" if self.solved else "# Worksheet"

    def _notebook(self) -> dict[str, Any]:
        cells = [_text_cell(self._title), _code_cell("import numpy as np\n\nimport opviz as ov")]
        for number, exercise in enumerate(self.exercises, 1):
            # With its output in place, the question can be read before the cell has run.
            feedback = exercise.check(exercise.answer if self.solved else ...)
            output = {
                "output_type": "display_data",
                "data": {"text/markdown": feedback.markdown()},
                "metadata": {},
            }
            cells.append(_text_cell(f"## {number}. {exercise.name}"))
            cells.append(_code_cell(exercise.code(solved=self.solved), output))
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        return {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 4}


def worksheet(names: str | Iterable[str] | None = None, seed: int | str = 0) -> Worksheet:
    """The named exercises, or all of them, in the variants that `seed` gives. A repeated name gets a new one.

    >>> sheet = worksheet(["nz-shape", "nz-offset", "nz-offset"], seed=7)
    >>> [(exercise.name, exercise.seed) for exercise in sheet.exercises]
    [('nz-shape', 7), ('nz-offset', 7), ('nz-offset', '7 #2')]
    """
    exercises: list[Exercise] = []
    for name in catalogue.names() if names is None else as_list(names):
        earlier = sum(exercise.name == name for exercise in exercises)
        exercises.append(catalogue.exercise(name, f"{seed} #{earlier + 1}" if earlier else seed))
    return Worksheet(exercises)


def _text_cell(source: str) -> dict[str, Any]:
    return {"cell_type": "markdown", "metadata": {}, "source": source}


def _code_cell(source: str, *outputs: dict[str, Any]) -> dict[str, Any]:
    return _text_cell(source) | {"cell_type": "code", "execution_count": None, "outputs": list(outputs)}
