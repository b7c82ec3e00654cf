"""Batch norm's running statistics, and its two passes."""

from collections.abc import Sequence
from functools import partial
from random import Random
from typing import Any

import numpy as np

from opviz import ops, samples
from opviz.learn.exercises import CodeExercise, Exercise, ValueExercise

_KERAS = "That is Keras's `momentum`, which weights the old value. `factor` weights the new batch."


def running_mean(rng: Random) -> Exercise:
    factor, (old, batch) = rng.choice([0.1, 0.2, 0.25, 0.75, 0.9]), rng.sample(range(1, 13), 2)
    return ValueExercise(
        template="A channel's running mean is {mean}, and this batch's mean is {batch_mean}. "
        "What is the running mean after `BNTrainingUpdate` with `factor={factor}`?",
        given={"mean": old, "batch_mean": batch, "factor": factor},
        answer=round(_update([batch, batch], mean=old, factor=factor).mean.item(), 4),
        tolerance=0.005,
        why=f"{factor} · {batch} + {1 - factor:g} · {old}: `factor` weights the new batch.",
        hint="The result is a weighted average of the two, and the weights add up to 1.",
        mistakes=[
            (factor * old + (1 - factor) * batch, _KERAS),
            (old + factor * batch, "The old value must shrink too, by 1 − `factor`."),
        ],
    )


def running_variance(rng: Random) -> Exercise:
    factor, low, gap = rng.choice([0.1, 0.2, 0.25]), rng.randrange(5), rng.randrange(4, 12, 2)
    biased = gap**2 / 4
    return ValueExercise(
        template="A channel has only the values {values} in this batch, and its running variance is 1. "
        "What is the running variance after `BNTrainingUpdate` with `factor={factor}`?",
        given={"values": [low, low + gap], "factor": factor},
        answer=round(_update([low, low + gap], factor=factor).variance.item(), 4),
        tolerance=0.005,
        why=f"The batch's variance is {biased:g}. Times m / (m − 1) = 2 that is {2 * biased:g}, "
        f"and the result is {factor} · {2 * biased:g} + {1 - factor:g} · 1.",
        hint="Find the batch's variance, correct it by m / (m − 1), and blend it with the old value.",
        mistakes=[
            (
                factor * biased + 1 - factor,
                "`y` uses the biased variance, but the running one gets m / (m − 1).",
            ),
            ((1 - factor) * 2 * biased + factor, _KERAS),
        ],
    )


def batch_norm(x: np.ndarray, epsilon: float) -> np.ndarray:
    mean = x.mean(axis=(0, 2, 3), keepdims=True)
    variance = x.var(axis=(0, 2, 3), keepdims=True)
    return (x - mean) / np.sqrt(variance + epsilon)


def write_batch_norm(rng: Random) -> Exercise:
    def slipped(x: np.ndarray, epsilon: float, axes: Any = (0, 2, 3), ddof: int = 0, add: float = 0) -> Any:
        deviation = np.sqrt(x.var(axes, keepdims=True, ddof=ddof) + epsilon) + add
        return (x - x.mean(axes, keepdims=True)) / deviation

    over = "A channel's statistics run over n, h and w together: axes (0, 2, 3)."
    return CodeExercise(
        template="Write `batch_norm(x, epsilon)` in NumPy: "
        "the `y` of `BNTrainingReduce` then `BNTrainingUpdate`, "
        "for an NCHW `x`, a scale of 1 and an offset of 0.",
        op=lambda x, epsilon: _forward(x, epsilon=epsilon).y,
        cases=[(_activations(rng), 1e-5), (_activations(rng), 0.5)],
        answer=batch_norm,
        why="Each channel loses its mean, and is divided by the root of its biased variance plus epsilon.",
        hint=f"{over} `keepdims=True` lets them broadcast against `x`.",
        mistakes=[
            (
                partial(slipped, ddof=1),
                "You divided by m − 1. `y` uses the biased variance, which divides by m.",
            ),
            (partial(slipped, axes=0), f"You averaged over the batch alone. {over}"),
            (partial(slipped, axes=(2, 3)), f"That is instance norm, with statistics for each image. {over}"),
            (partial(slipped, axes=None), f"You used one mean for all the channels. {over}"),
            (
                lambda x, epsilon: slipped(x, 0, add=epsilon),
                "`epsilon` goes under the root, with the variance.",
            ),
            (lambda x, epsilon: slipped(x, 0), "Add `epsilon` to the variance."),
        ],
    )


def batch_norm_grad(grads: np.ndarray, xhat: np.ndarray) -> np.ndarray:
    through_mean = grads.mean(axis=(0, 2, 3), keepdims=True)
    through_variance = xhat * (grads * xhat).mean(axis=(0, 2, 3), keepdims=True)
    return grads - through_mean - through_variance


def write_batch_norm_grad(rng: Random) -> Exercise:
    def backward(grads: np.ndarray, xhat: np.ndarray) -> Any:
        ones = np.ones(xhat.shape[1], "float32")
        diffs = ops.BNTrainingUpdateGrad(grads, xhat, 0 * ones, ones, 1e-9)
        return ops.BNTrainingReduceGrad(grads, xhat, *diffs, ones, 0 * ones, ones, 1e-9)

    def slipped(grads: np.ndarray, xhat: np.ndarray, pool: Any = np.mean, second: int = 1) -> Any:
        pool = partial(pool, axis=(0, 2, 3), keepdims=True)
        return grads - pool(grads) - second * xhat * pool(grads * xhat)

    return CodeExercise(
        template="Write `batch_norm_grad(grads, xhat)` in NumPy: "
        "the gradient for `x` from the two backward ops. "
        "Both arguments are NCHW, `xhat` is the normalized `x`, and `scale · r` is 1.",
        op=backward,
        cases=[(_activations(rng), batch_norm(_activations(rng), 0)) for _ in range(2)],
        answer=batch_norm_grad,
        why="Each element moves its channel's mean and variance too, and each of those takes a term away.",
        hint="Take `diff_offset / m` and `xhat · diff_scale / m` from `grads`. Both are means over (0, 2, "
        "3).",
        mistakes=[
            (
                lambda grads, xhat: grads,
                "You held the mean and the variance constant, but both depend on `x`.",
            ),
            (partial(slipped, second=0), "That covers the mean. The variance depends on `x` too."),
            (partial(slipped, pool=np.sum), "`diff_scale` and `diff_offset` are sums: divide them by m."),
        ],
    )


def _activations(rng: Random) -> np.ndarray:
    return samples.activations((2, 2, 2, 3), seed=rng.getrandbits(32)).values


def _forward(x: np.ndarray, mean: float = 0, **attributes: Any) -> Any:
    ones = np.ones(x.shape[1], "float32")
    return ops.BNTrainingUpdate(x, *ops.BNTrainingReduce(x), ones, 0 * ones, mean * ones, ones, **attributes)


def _update(channel: Sequence[float], **arguments: float) -> Any:
    return _forward(np.array(channel, "float32").reshape(-1, 1, 1, 1), **arguments)


EXERCISES = (running_mean, running_variance, write_batch_norm, write_batch_norm_grad)
