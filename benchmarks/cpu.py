"""The public calls on the CPU, beside torch's fastest form. `python -m benchmarks.cpu sum` runs a few."""

import os

os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # NumPy asks for huge pages; without them torch would lose unfairly

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import xarray as xr

import opviz as ov
from benchmarks.timing import fastest, peak_bytes, print_table

SIDE = 4096
SEEDS = {"seed": 1, "seed2": 2}


@dataclass
class Race:
    inputs: list[np.ndarray]
    ours: Callable[[], object]
    peers: list[Callable[[], torch.Tensor]]
    """torch's forms, of which the fastest counts. The first also gives the expected result."""
    tolerance: float = 0
    """For each element, as a share of the largest."""
    summary: Callable[[np.ndarray], object] = np.asarray
    """What is compared. Random streams differ from torch's, so they are compared by their statistics."""


def normal(shape, dtype="float32"):
    """The same memory as a NumPy array and as a torch tensor."""
    tensor = torch.randn(shape).to(getattr(torch, dtype))
    return ov.tensor(tensor).data, tensor


def quantize(times):
    x, t = normal((times * SIDE, SIDE))
    peers = [
        lambda: t.div(0.02).clamp_(-127, 127).round_().mul_(0.02),
        lambda: torch.fake_quantize_per_tensor_affine(t, 0.02, 0, -127, 127),
    ]
    # torch sends ties to even, so a few values differ by one step.
    return Race([x], lambda: ov.ops.SimulatedQuantize(x, 0.02, -127, 127), peers, 1.01 / 127)


def to_nz(times):
    x, t = normal((times * SIDE, SIDE), "float16")
    peers = [lambda: t.view(-1, 16, SIDE // 16, 16).permute(2, 0, 1, 3).contiguous()]
    return Race([x], lambda: ov.layouts.convert(x, "FRACTAL_NZ"), peers)


def reduction(op, peer, dtype, shape, axis, times):
    x, t = normal((times * shape[0], *shape[1:]), dtype)
    return Race([x], lambda: op(x, axes=axis), [lambda: peer(t, axis)], 8 * torch.finfo(t.dtype).eps)


def batch_norm(data_format, backward, times):
    (x, t), (grads, g) = normal((times * 64, 64, 64, 64)), normal((times * 64, 64, 64, 64))
    if data_format == "NHWC":
        t, g = t.permute(0, 3, 1, 2), g.permute(0, 3, 1, 2)
    ones, zeros, settings = torch.ones(64), torch.zeros(64), {"epsilon": 1e-5, "data_format": data_format}
    scale, offset = ones.numpy(), zeros.numpy()

    def forward():
        sums = ov.ops.BNTrainingReduce(x, data_format)
        return ov.ops.BNTrainingUpdate(x, *sums, scale, offset, offset, scale, **settings)

    def peer_forward():
        return torch.native_batch_norm(t, ones, zeros, zeros.clone(), ones.clone(), True, 0.1, 1e-5)

    def stored(y):
        return y.permute(0, 2, 3, 1) if data_format == "NHWC" else y

    if not backward:
        return Race([x], lambda: forward().y, [lambda: stored(peer_forward()[0])], 1e-3)
    stats, saved = forward()[3:], peer_forward()[1:]

    def gradient():
        diffs = ov.ops.BNTrainingUpdateGrad(grads, x, *stats, **settings)
        return ov.ops.BNTrainingReduceGrad(grads, x, *diffs, scale, *stats, **settings)

    peer = partial(torch.ops.aten.native_batch_norm_backward, g, t, ones, None, None, *saved, True, 1e-5)
    return Race([x, grads], gradient, [lambda: stored(peer([True] * 3)[0])], 1e-3)


def concat(times):
    parts, tensors = zip(*(normal((times * SIDE, SIDE // 4)) for _ in range(4)), strict=True)
    return Race(list(parts), lambda: ov.ops.ConcatD(parts, concat_dim=1), [lambda: torch.cat(tensors, 1)])


def dropout(times):
    n = times * SIDE**2
    peers = [lambda: torch.rand(n) < 0.7, lambda: torch.empty(n, dtype=torch.bool).bernoulli_(0.7)]

    def share_kept(y):
        return np.bitwise_count(y.view(np.uint8)).sum() / n

    return Race([], lambda: ov.ops.DropOutGenMask([n], 0.7, **SEEDS), peers, 1e-3, share_kept)


def truncated_normal(times):
    n = times * SIDE**2
    peers = [
        lambda: torch.empty(n).uniform_(-0.9545, 0.9545).erfinv_().mul_(2**0.5),
        lambda: torch.nn.init.trunc_normal_(torch.empty(n)),
    ]
    return Race([], lambda: ov.ops.TruncatedNormal([n], **SEEDS), peers, 1e-3, np.std)


def choice(count, times):
    t = torch.rand(times * SIDE, SIDE) < 0.5
    x = t.numpy()

    def peer():
        trues = t.nonzero()
        return trues[torch.randperm(len(trues))[: count or None]]

    def true_rows(y):
        return x[tuple(y.T)].sum()

    return Race([x], lambda: ov.ops.RandomChoiceWithMask(x, count, **SEEDS).y, [peer], 0, true_rows)


def linspace(times):
    n = times * SIDE**2
    return Race([], lambda: ov.ops.LinSpace(0.0, 3.0, n), [lambda: torch.linspace(0, 3, n)], 1e-6)


def matmul(dtype, peer_dtype, times):
    (x1, t1), (x2, t2) = normal((times * 16, 1024, 1024), dtype), normal((times * 16, 1024, 1024), dtype)

    def peer():
        return torch.bmm(t1.to(peer_dtype), t2.to(peer_dtype)).to(t1.dtype).transpose(0, 1)

    return Race([x1, x2], lambda: ov.ops.TransposeBatchMatMul(x1, x2), [peer], 8 * torch.finfo(t1.dtype).eps)


AXES = {"inner": ((SIDE, SIDE), 1), "middle": ((256, 256, 256), 1), "outer": ((SIDE, SIDE), 0)}
IN_THE_MEAN = {
    "SimulatedQuantize": quantize,
    "ND to NZ, float16": to_nz,
    **{
        f"sum, {dtype}, {name} axis": partial(reduction, ov.ops.ReduceSumD, torch.sum, dtype, *AXES[name])
        for dtype in ("float32", "float16")
        for name in AXES
    },
    "batch norm forward, NCHW": partial(batch_norm, "NCHW", False),
    "concat": concat,
    "DropOutGenMask": dropout,
    "TruncatedNormal": truncated_normal,
    "RandomChoiceWithMask, 256 rows": partial(choice, 256),
    "matmul, float32": partial(matmul, "float32", torch.float32),
}
APART = {
    **{
        f"max, float32, {name} axis": partial(
            reduction, ov.ops.ReduceMaxD, torch.amax, "float32", *AXES[name]
        )
        for name in AXES
    },
    "batch norm forward, NHWC": partial(batch_norm, "NHWC", False),
    "batch norm backward, NCHW": partial(batch_norm, "NCHW", True),
    "batch norm backward, NHWC": partial(batch_norm, "NHWC", True),
    "LinSpace": linspace,
    "RandomChoiceWithMask, all rows": partial(choice, 0),
    "matmul, float16; torch through float32": partial(matmul, "float16", torch.float32),
    "matmul, bfloat16; torch native": partial(matmul, "bfloat16", torch.bfloat16),
}


def in_turns(*rivals, turns=3):
    """Each rival's least time. torch's and BLAS's threads spin after a call, so a pause opens each turn."""
    best = [float("inf")] * len(rivals)
    for _ in range(turns):
        for i, rival in enumerate(rivals):
            time.sleep(0.1)
            rounds = 1 + int(0.05 / best[i])
            best[i] = min(best[i], *fastest(rival, rounds=rounds))
    return best


def checked(race):
    """The bytes of our result, once it is seen to agree with torch's."""
    got, want = race.ours().data, ov.tensor(race.peers[0]()).data
    ours, theirs = (np.float64(race.summary(y)) for y in (got, want))
    np.testing.assert_allclose(ours, theirs, 0, race.tolerance * np.abs(theirs).max())
    return got.nbytes


def measure(make):
    """torch's time, ours, our peak memory over inputs and outputs, and the growth at ten times the size."""
    race = make(1)
    input_bytes, output_bytes = sum(x.nbytes for x in race.inputs), checked(race)
    ours, *peers = in_turns(race.ours, *race.peers)
    memory = (input_bytes + peak_bytes(race.ours)) / (input_bytes + output_bytes)
    (tenfold,) = fastest(make(10).ours, rounds=3 if ours < 0.1 else 1)
    return min(peers), ours, memory, tenfold / ours


def against_torch(cases, pattern):
    """Prints a table, and returns the speed-ups."""
    results = {name: measure(make) for name, make in cases.items() if pattern in name}
    print_table(
        ["2²⁴ elements", "torch, ms", "opviz, ms", "speed-up", "peak / (in + out)", "time at 10× the size"],
        (
            (
                name,
                f"{1e3 * peer:.2f}",
                f"{1e3 * ours:.2f}",
                f"{peer / ours:.2f}×",
                f"{memory:.2f}",
                f"{growth:.1f}×",
            )
            for name, (peer, ours, memory, growth) in results.items()
        ),
    )
    return [peer / ours for peer, ours, _, _ in results.values()]


def small_sum():
    x = xr.DataArray(normal((64, 64))[0], dims=("h", "w"))
    return fastest(lambda: ov.ops.ReduceSumD(x, axes="w"), lambda: x.sum("w"), rounds=2000)


def main(pattern=""):
    torch.manual_seed(0)
    print(f"torch {torch.__version__} on {torch.get_num_threads()} threads.")
    print("Targets: peak memory at most 1.25 of the inputs and outputs; time in step with the size.")
    speed_ups = against_torch(IN_THE_MEAN, pattern) or [float("nan")]
    mean, least = statistics.geometric_mean(speed_ups), min(speed_ups)
    ours, xarrays = small_sum()
    small = f"{ours / xarrays:.2f}× ({1e6 * ours:.0f} µs against {1e6 * xarrays:.0f})"
    verdicts = [
        (f"geometric mean of these {len(speed_ups)}", "≥ 1.5×", f"{mean:.2f}×", mean >= 1.5),
        ("the least of them", "≥ 0.7×", f"{least:.2f}×", least >= 0.7),
        ("64×64 ReduceSumD, time over xarray's sum", "≤ 2×", small, ours <= 2 * xarrays),
    ]
    print_table(
        ["", "target", "measured", ""], ((*row, "met" if met else "missed") for *row, met in verdicts)
    )
    print("\nNot in the mean:")
    against_torch(APART, pattern)


if __name__ == "__main__":
    main(*sys.argv[1:])
