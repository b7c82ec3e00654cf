"""What the usual mistakes do to a dump."""

from random import Random

import numpy as np

from opviz import labels, layouts, samples
from opviz.learn.exercises import CodeExercise, Exercise, ValueExercise


def misread_layout(rng: Random) -> Exercise:
    x = samples.ramp((32, rng.choice([48, 64])), dtype="float16")
    width, column = x.shape[1], rng.randrange(17, 48)
    row, within = divmod(column, 16)
    as_tiled = layouts.stored(x.values.ravel(), "FRACTAL_NZ", x.shape)
    return ValueExercise(
        template="A float16 matrix of shape {shape} holds 0, 1, 2, … row by row. It is dumped as FRACTAL_NZ, "
        "but read back as ND. What value appears at [0, {column}]?",
        given={"shape": x.shape, "column": column},
        answer=int(layouts.convert(x, "FRACTAL_NZ").values.flat[column]),
        why=f"Offset {column} is in the first strip, at row {row} and column {within}: "
        f"{row} · {width} + {within}.",
        hint="You are reading the file's first values. In NZ those are 16 columns of row 0, then of row 1, …",
        mistakes=[
            (column, "That would be the true value. In row 0, only the first 16 are in place."),
            (
                layouts.convert(as_tiled, "ND")[0, column].item(),
                "That is the opposite slip, ND read as NZ. Ask which element NZ stores at this offset.",
            ),
        ],
    )


def misread_dtype(rng: Random) -> Exercise:
    power, sign = rng.choice([-4, -3, -2, -1, 0, 2, 3, 4, 5]), rng.choice([1, -1])
    x = labels.tensor([sign * 2.0**power], dtype="bfloat16").values
    bits = f"{x.view('uint16').item():016b}"
    value = x.view("float16").item()
    return ValueExercise(
        template="In bfloat16, {value} has the bits `{bits}`. What are they worth when read as float16, "
        "which has a sign, 5 exponent bits with a bias of 15, and 10 fraction bits?",
        given={"value": sign * 2.0**power, "bits": bits},
        answer=value,
        tolerance=0.01,
        why=f"The exponent is `{bits[1:6]}` = {int(bits[1:6], 2)} and the fraction `{bits[6:]}` = "
        f"{int(bits[6:], 2) / 1024:g}. Most of bfloat16's exponent lands in the fraction, "
        "so all sizes look alike.",
        hint="Cut the bits into 1, 5 and 10. The size is 2^(exponent − 15) · (1 + fraction / 1024).",
        mistakes=[
            (
                sign * 2.0**power,
                "A cast would keep the value. Reading keeps the bits, and cuts them differently.",
            ),
            (-value, "The sign is the first bit in both types, so it survives."),
        ],
    )


def from_nz(dump: np.ndarray, shape: tuple[int, int], rows: int, c0: int) -> np.ndarray:
    m, n = shape
    strips = dump.reshape(-(-n // c0), -(-m // rows) * rows, c0)
    return np.hstack(list(strips))[:m, :n]


def write_untile(rng: Random) -> Exercise:
    def padded(shape: tuple[int, int], rows: int, c0: int) -> tuple[int, int]:
        return shape[0] + -shape[0] % rows, shape[1] + -shape[1] % c0

    def as_plain(dump: np.ndarray, shape: tuple[int, int], *tile: int) -> np.ndarray:
        return dump.reshape(padded(shape, *tile))[: shape[0], : shape[1]]

    shapes = [(4, 3 * rng.randrange(3, 5)), (rng.choice([3, 5]), rng.choice([7, 8]))]
    dumps = [
        layouts.convert(samples.ramp(shape) + 1, "FRACTAL_NZ", 3, rows=2).values.ravel() for shape in shapes
    ]
    return CodeExercise(
        template="Write `from_nz(dump, shape, rows, c0)` in NumPy: the matrix of that `shape`, "
        "from a flat FRACTAL_NZ `dump` with tiles of `rows` × `c0`.",
        op=lambda dump, shape, rows, c0: layouts.convert(
            layouts.stored(dump, "NZ", shape, c0, rows=rows), "ND"
        ),
        cases=[(dump, shape, 2, 3) for dump, shape in zip(dumps, shapes, strict=True)],
        answer=from_nz,
        why="The dump is a run of padded strips. Set them side by side, and crop the padding.",
        hint="Reshape to (strips, padded rows, c0), rounding both counts up. Join the strips, then crop.",
        mistakes=[
            (as_plain, "You read NZ as ND. The dump holds strips of `c0` columns, one after another."),
            (
                lambda dump, shape, *tile: from_nz(dump, padded(shape, *tile), *tile),
                "The values are in place, but the padding is still there. Crop to `shape`.",
            ),
        ],
    )


EXERCISES = (misread_layout, misread_dtype, write_untile)
