"""Axes, `keep_dims`, and the width of a sum."""

from random import Random

import numpy as np

from opviz import labels, ops, samples
from opviz.learn.exercises import CodeExercise, Exercise, ShapeExercise, ValueExercise


def reduce_shape(rng: Random) -> Exercise:
    x = labels.spec(rng.sample(range(2, 10), 4))
    chosen, keep = sorted(rng.sample(range(4), 2)), rng.random() < 0.5
    axes = [] if rng.random() < 0.2 else [chosen[0], chosen[1] - 4]

    def shape(axes: list[int], keep: bool) -> tuple[int, ...]:
        return ops.ReduceSumD(np.zeros(x.shape, "float32"), axes, keep).shape

    fate = "stays, with size 1" if keep else "vanishes"
    which = f"Axis {axes[1]} is axis {chosen[1]}." if axes else "Empty `axes` means every axis."
    others = [axis for axis in range(4) if axis not in chosen]
    return ShapeExercise(
        template="`x` has shape {shape}. What is the shape of `ReduceSumD(x, axes={axes}, "
        "keep_dims={keep_dims})`?",
        given={"shape": x.shape, "axes": axes, "keep_dims": keep},
        inputs={"x": x},
        answer=shape(axes, keep),
        why=f"{which} With `keep_dims={keep}`, each reduced axis {fate}.",
        hint="Count axes from 0, and negative ones from the end. Only the reduced ones change.",
        mistakes=[
            (
                shape(axes, not keep),
                f"The axes are right. But with `keep_dims={keep}`, a reduced axis {fate}.",
            ),
            (shape(others, keep), "`axes` names the axes that are reduced, not those that remain.")
            if axes
            else (x.shape, "NumPy's `axis=()` does nothing, but here empty `axes` means every axis."),
        ],
    )


def reduce_value(rng: Random) -> Exercise:
    shape, axis, index = tuple(rng.sample(range(3, 7), 2)), rng.randrange(2), rng.randrange(1, 3)
    x, op = samples.ramp(shape), rng.choice(["ReduceSumD", "ReduceMeanD", "ReduceMaxD"])
    reduce, group = getattr(ops, op), x.values.take(index, 1 - axis)
    return ValueExercise(
        template="`x` has shape {shape} and holds 0, 1, 2, … row by row. "
        "What is `{op}(x, axes=[{axis}])[{index}]`?",
        given={"shape": shape, "op": op, "axis": axis, "index": index},
        answer=reduce(x, axis)[index].item(),
        why=f"Its group is {('column', 'row')[axis]} {index}: {', '.join(f'{value:g}' for value in group)}.",
        hint="Write out the elements that differ only in their index along the reduced axis.",
        mistakes=[
            (
                reduce(x, 1 - axis)[index].item(),
                f"You reduced the other axis. Along axis {axis} it is the {('row', 'column')[axis]} that "
                "varies.",
            )
        ],
    )


def float16_sum(rng: Random) -> Exercise:
    value, count = 2.0 ** rng.randrange(-3, 3), rng.randrange(3000, 9000, 200)
    return ValueExercise(
        template="A loop adds {count} copies of {value}, one at a time, to a float16 total. "
        "Where does it end?",
        given={"count": count, "value": value},
        answer=np.full(count, value, "float16").cumsum()[-1].item(),
        why=f"From {2048 * value:g} on, float16 numbers are {2 * value:g} apart. "
        f"Adding {value:g} lands halfway, "
        "and the tie rounds back to the even neighbour.",
        hint="float16 has 11 significant bits. When is the term only half the gap to the next number?",
        mistakes=[
            (
                count * value,
                "That is the exact sum, which `ReduceSumD` gives. This loop rounds after every step.",
            ),
            (2048, "2048 is where a sum of ones sticks. The limit scales with the term."),
            (1024 * value, "Close: float16 stores 10 fraction bits, but the leading 1 makes 11."),
        ],
    )


def reduce_sum(x: np.ndarray, axes: list[int], keep_dims: bool) -> np.ndarray:
    wide = x.astype(np.float32)
    return wide.sum(axis=tuple(axes) or None, keepdims=keep_dims).astype(x.dtype)


def write_reduce(rng: Random) -> Exercise:
    x = samples.ramp(rng.sample(range(2, 5), 3)).values
    ones = np.ones((rng.randrange(3000, 6000, 4), 3), "float16")
    return CodeExercise(
        template="Write `reduce_sum(x, axes, keep_dims)` in NumPy, to match `ReduceSumD`. "
        "`axes` is a list, maybe empty, and `x` is float32 or float16.",
        op=ops.ReduceSumD,
        cases=[(x, [rng.randrange(3)], False), (x, [0, -1], True), (x, [], False), (ones, [0], False)],
        answer=reduce_sum,
        why="Empty `axes` becomes `None`, and the sum runs in float32 and is rounded once.",
        hint="`np.sum` takes `axis`, as a tuple and not a list, and `keepdims`.",
        mistakes=[
            (lambda x, axes, keep: reduce_sum(x, axes, False), "Pass `keep_dims` on, as NumPy's `keepdims`."),
            (lambda x, axes, keep: x, "NumPy's `axis=()` does nothing, but empty `axes` means every axis."),
            (
                lambda x, axes, keep: x.sum(tuple(axes) or None, keepdims=keep),
                "Your float16 sum stuck at 2048. Widen to float32 first, and round once at the end.",
            ),
        ],
    )


EXERCISES = (reduce_shape, reduce_value, float16_sum, write_reduce)
