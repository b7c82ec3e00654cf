"""A matrix as text or CSV, as people type it and spreadsheets save it."""

import csv
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from opviz import dtypes, limits
from opviz.errors import OpWarning

Rows = dict[int, list[str]]
"""The cells of each line that has any, by its number."""

_TYPED_SIGNS = str.maketrans("−，；\u00a0\u202f[]", "-,;    ")
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")  # but for a spreadsheet's #DIV/0! and #N/A
_PAIR = re.compile(r"\s*[-+]?\d+,\d+\s*")
_WORDS = {"true": "1", "false": "0"}


def read(path: Path, dtype: np.dtype) -> np.ndarray:
    """One column gives a vector. Titles, headers, row labels, comments and empty rows are left out."""
    if (size := path.stat().st_size) > limits.max_text_file_bytes:
        raise ValueError(f"it has {size} bytes; save it as .npy, or raise ov.limits.max_text_file_bytes.")
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("it is binary or UTF-16, not UTF-8 text; save it as CSV UTF-8, or name it .bin.")
    lines = re.sub(r"\][ ,]*\[", "\n", text).translate(_TYPED_SIGNS).split("\n")
    lines = ["" if _COMMENT.match(line) else line for line in lines]
    last = next((line for line in reversed(lines) if re.search(r"\w", line)), "")
    separator = next((sign for sign in ";\t|," if sign in re.sub(r'"[^"]*"', "", last).strip()), None)
    if not separator and len(last.split()) == 1 and any(map(_PAIR.fullmatch, lines)):
        separator = ","  # a table whose last row is cut short must not pass for one column of decimals
    values = _clean(lines, separator, dtype) if last else None
    if values is None:
        values = _numbers(_body(_cells(lines, separator)), dtype)
    if values.shape[1] > 2 and (values[0] == np.arange(values.shape[1])).all() and _has_fractions(values):
        message = f"{path}: its first row, 0, 1, 2, …, is read as data; delete it if it is a header."
        warnings.warn(message, OpWarning, stacklevel=4)
    return dtypes.narrowed(values[:, 0] if values.shape[1] == 1 else values, dtype)


def write(path: Path, array: np.ndarray, separator: str) -> None:
    """The last dim runs along a line, with the digits that give each value back."""
    if array.dtype.kind == "c" or not array.size:
        raise ValueError("text cannot hold an empty or complex tensor; save it as .npy.")
    rows = dtypes.widened(array).reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
    np.savetxt(path, rows, "%s" if dtypes.is_float(array.dtype) else "%d", separator, encoding="utf-8")


def _has_fractions(values: np.ndarray) -> bool:
    return bool((np.floor(values) < values).any())


def _clean(lines: list[str], separator: str | None, dtype: np.dtype) -> np.ndarray | None:
    """NumPy is far quicker, on a file of floats and nothing else."""
    if dtypes.is_float(dtype):
        with suppress(ValueError):
            return np.loadtxt(lines, delimiter=separator, comments=None, ndmin=2)
    return None


def _cells(lines: list[str], separator: str | None) -> Rows:
    rows = {}
    for number, line in enumerate(lines, 1):
        spaced = line if separator else line.replace("\t", " ").strip()
        try:
            cells = next(csv.reader([spaced], delimiter=separator or " ", skipinitialspace=True), [])
        except csv.Error as cause:
            raise ValueError(f"line {number} is not a row of numbers ({cause}).") from None
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows[number] = [_WORDS.get(cell.lower(), cell) for cell in cells]
    return rows


def _body(rows: Rows) -> Rows:
    """The rows and columns of data. A row that might be data with a slip in it stays, to be refused."""
    width = len(rows[max(rows)]) if rows else 0
    for number, cells in list(rows.items()):
        first = next(filter(None, cells))
        is_title = not _is_number(first) and (len(cells) != width or first.endswith(":"))
        if not is_title and any(map(_is_number, cells)):
            break
        del rows[number]
    if not rows:
        raise ValueError("it has no rows of numbers.")
    while not any(cells[0] for cells in rows.values()):
        rows = {number: cells[1:] for number, cells in rows.items()}
    top, *below = rows.values()
    labels = [cells[0] for cells in below]
    # An empty corner, as pandas writes it. Among other numbers it is a missing value.
    if below and not top[0] and all(labels) and (_are_labels(top[1:]) or _are_labels(labels)):
        return {number: cells[1:] for number, cells in list(rows.items())[1:]}
    if below and not any(_is_number(cells[0]) for cells in rows.values()):
        return {number: cells[1:] for number, cells in rows.items()}
    return rows


def _are_labels(cells: list[str]) -> bool:
    counts = ([str(i) for i in range(first, first + len(cells))] for first in (0, 1))
    return not any(map(_is_number, cells)) or cells in counts


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?([\d.,][\d.,' ]*(e[-+]?\d+)?|nan|inf(inity)?)|#.*", cell, re.I))


def _numbers(rows: Rows, dtype: np.dtype) -> np.ndarray:
    first, mark = min(rows), _decimal_mark(rows)
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}((?!\{mark})[,.' ]\d{{3}})+(\{mark}\d*)?")
    parse: Callable[[str], Any] = float if dtypes.is_float(dtype) or dtype.kind == "c" else _whole(dtype)
    table = []
    for number, cells in rows.items():
        if len(cells) != len(rows[first]):
            counts = f"line {number} has {len(cells)} values, but line {first} has {len(rows[first])}"
            raise ValueError(f"{counts}; give every row as many, with one kind of separator.")
        row = []
        for column, cell in enumerate(cells, 1):
            digits = re.sub(rf"(?!\{mark})[,.' ]", "", cell) if grouped.fullmatch(cell) else cell
            try:
                row.append(parse(digits.replace(mark, ".")))
            except (ValueError, ArithmeticError):
                found = f"has {cell[:40]!r}, which is not a {dtype.name} value" if cell else "is empty"
                raise ValueError(f"line {number}, value {column} {found}; correct it.") from None
        table.append(row)
    return np.array(table, np.float64 if parse is float else np.uint64 if dtype.kind == "u" else np.int64)


def _decimal_mark(rows: Rows) -> str:
    """A comma is the decimal mark unless it could separate thousands; then another cell must settle it."""
    unsettled = None
    for number, cells in rows.items():
        for cell in cells:
            if re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell):
                unsettled = unsettled or ("," in cell and f"line {number} has {cell!r}")
            elif (marks := re.findall("[.,]", cell)) and marks.count(marks[-1]) == 1:
                return marks[-1]
    if unsettled:
        raise ValueError(f"{unsettled}, where the comma may mark decimals or thousands; save it without.")
    return "."


def _whole(dtype: np.dtype) -> Callable[[str], int]:
    low, high = (0, 1) if dtype.kind == "b" else (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)

    def parse(cell: str) -> int:
        value = Decimal(cell)  # exact for every int64, and takes 3.0e+00
        if not low <= value <= high or value % 1:
            raise ValueError(cell)
        return int(value)

    return parse
