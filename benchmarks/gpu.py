"""The public calls on a CUDA device, beside torch. `python -m benchmarks.gpu sum` runs a few.

A call is timed in two ways. *Queued* is one of many calls in a row, so Python prepares it while the device
runs the one before. *Alone* starts on an idle device and waits for the result, so all its Python counts.
"""

import subprocess
import sys
from functools import partial

import cupy
import numpy as np
import torch

import opviz as ov
from benchmarks.cpu import AXES, SEEDS, SIDE, Race, concat, matmul, normal, quantize, reduction, to_nz
from benchmarks.timing import fastest, print_table

TIMES = 16
"""The CPU's cases, at this many times their size."""
N = TIMES * SIDE**2
QUEUE = 20


def from_nz(times):
    x, t = normal((SIDE // 16, times * SIDE // 16, 16, 16), "float16")
    nz = ov.layouts.stored(x, "FRACTAL_NZ", shape=(times * SIDE, SIDE))
    return Race([x], lambda: ov.layouts.convert(nz, "ND"), [lambda: t.permute(1, 2, 0, 3).reshape(-1, SIDE)])


def batch_norm(data_format, dtype, backward, times):
    (x, t), (grads, g) = (normal((times * 64, 64, 64, 64), dtype) for _ in range(2))
    (scale, ones), (offset, zeros) = normal(64), normal(64)
    settings, running = {"epsilon": 1e-5, "data_format": data_format}, (zeros.clone(), ones.abs())
    there, back = ((0, 3, 1, 2), (0, 2, 3, 1)) if data_format == "NHWC" else [range(4)] * 2
    t, g = t.permute(*there).requires_grad_(backward), g.permute(*there)

    def forward():
        sums = ov.ops.BNTrainingReduce(x, data_format)
        return ov.ops.BNTrainingUpdate(x, *sums, scale, offset, offset, scale, **settings)

    def peer_forward(cudnn):
        with torch.backends.cudnn.flags(enabled=cudnn):
            return torch.nn.functional.batch_norm(t, *running, ones, zeros, training=True)

    def gradient():
        diffs = ov.ops.BNTrainingUpdateGrad(grads, x, *stats, **settings)
        return ov.ops.BNTrainingReduceGrad(grads, x, *diffs, scale, *stats, **settings)

    if not backward:
        peers = [lambda cudnn=cudnn: peer_forward(cudnn).permute(*back) for cudnn in (True, False)]
        return Race([x], lambda: forward().y, peers, 2e-3)
    stats, ys = forward()[3:], [peer_forward(cudnn) for cudnn in (True, False)]
    peers = [lambda y=y: torch.autograd.grad(y, t, g, retain_graph=True)[0].permute(*back) for y in ys]
    return Race([x, grads], gradient, peers, 2e-3)


def nz_weights(times):
    """torch reads no NZ, so it has the same weights untiled."""
    (x1, t1), (x2, t2) = normal((times * 512, 32, 1024), "float16"), normal((32, 1024, 1024), "float16")
    nz = ov.layouts.convert(x2, "FRACTAL_NZ")
    ours = partial(ov.ops.TransposeBatchMatMul, x1, nz, perm_x1=[1, 0, 2])
    return Race([x1, x2], ours, [lambda: torch.bmm(t1.transpose(0, 1), t2).transpose(0, 1)], 4e-3)


def dropout(times):
    shape = cupy.array([N])  # an input on the device keeps the result there

    def share_kept(y):
        return (cupy.unpackbits(y) if y.dtype == np.uint8 else y).mean()

    peers = [lambda: torch.empty(N, dtype=torch.bool).bernoulli_(0.7)]
    return Race([], lambda: ov.ops.DropOutGenMask(shape, 0.7, **SEEDS), peers, 1e-3, share_kept)


def truncated_normal(times):
    shape, peers = cupy.array([N]), [lambda: torch.empty(N).uniform_(-0.9545, 0.9545).erfinv_().mul_(2**0.5)]
    return Race([], lambda: ov.ops.TruncatedNormal(shape, **SEEDS), peers, 1e-3, cupy.std)


def choice(times):
    t = torch.rand(times * SIDE, SIDE) < 0.5
    x = ov.tensor(t).data

    def peer():
        trues = t.nonzero()
        return trues[torch.randperm(len(trues))[:256]]

    ours = partial(ov.ops.RandomChoiceWithMask, x, 256, **SEEDS)
    return Race([x], lambda: ours().y, [peer], 0, lambda y: x[tuple(y.T)].sum())


def int4(t, group):
    groups = t.view(-1, group)
    scales = groups.abs().amax(1, keepdim=True).div_(7)
    return groups.div(scales).round_().mul_(scales).view(t.shape)


def fake_quant(group, times):
    x, t = normal((times * SIDE, SIDE))
    ours = partial(ov.ops.FakeQuant, x, "int4", group_size=group)
    return Race([x], ours, [partial(int4, t, group or N)], 1e-5, cupy.std)


def analyze(times):
    x, t = normal((times * SIDE, SIDE))
    ours = partial(ov.quant.analyze, x, "int4", group_size=128, codes=False)
    return Race([x], lambda: ours().mse, [lambda: int4(t, 128).sub_(t).square_().mean()], 1e-4)


OF_THE_COPY = {
    "SimulatedQuantize": (quantize, 0.8),
    "ND to NZ, float16": (to_nz, 0.7),
    "NZ to ND, float16": (from_nz, 0.7),
}
OF_TORCH = {
    **{
        f"{name}, {dtype}, {where} axis": partial(reduction, op, peer, dtype, *AXES[where])
        for name, op, peer in (("sum", ov.ops.ReduceSumD, torch.sum), ("max", ov.ops.ReduceMaxD, torch.amax))
        for dtype in ("float32", "float16")
        for where in AXES
    },
    **{
        f"batch norm {way}, {dtype}, {order}": partial(batch_norm, order, dtype, way == "backward")
        for way in ("forward", "backward")
        for dtype in ("float32", "float16")
        for order in ("NCHW", "NHWC")
    },
    **{
        f"matmul, {dtype}": partial(matmul, dtype, getattr(torch, dtype))
        for dtype in ("float32", "float16", "bfloat16")
    },
    "matmul, float16, NZ weights": nz_weights,
}
NO_TARGET = {
    "concat": concat,
    "DropOutGenMask": dropout,
    "TruncatedNormal": truncated_normal,
    "RandomChoiceWithMask, 256 rows": choice,
    "FakeQuant, int4, one scale": partial(fake_quant, None),
    "FakeQuant, int4, groups of 128": partial(fake_quant, 128),
    "analyze, int4, groups of 128": analyze,
}


def timed(*rivals):
    """Seconds for a call of each rival: a row for queued calls, and one for a call alone."""

    def finished(rival, calls):
        for _ in range(calls):
            rival()
        cupy.cuda.runtime.deviceSynchronize()

    queued = fastest(*(partial(finished, rival, QUEUE) for rival in rivals), rounds=3)
    alone = fastest(*(partial(finished, rival, 1) for rival in rivals), rounds=QUEUE)
    return np.array([np.divide(queued, QUEUE), alone])


def measure(make):
    """Our times, torch's, and the bytes of our inputs and output, once the results are seen to agree."""
    race = make(TIMES)
    got, want = race.ours().data, ov.tensor(race.peers[0]()).data
    summary = cupy.asarray if race.summary is np.asarray else race.summary
    ours, theirs = (summary(y).astype(np.float32) for y in (got, want))
    assert abs(ours - theirs).max() <= race.tolerance * abs(theirs).max()
    times = timed(race.ours, *race.peers)
    return times[:, 0], times[:, 1:].min(1), sum(x.nbytes for x in (*race.inputs, got))


def both(values, form):
    return " / ".join(form.format(value) for value in values)


def verdict(figures, target):
    return both(("met" if figure >= target else "missed" for figure in figures), "{}")


def rows(pattern, copy_rate):
    for name in [name for name in OF_THE_COPY | OF_TORCH | NO_TARGET if pattern in name]:
        make, target = OF_THE_COPY.get(name) or ((OF_TORCH | NO_TARGET)[name], None)
        ours, peer, size = measure(make)
        speed_up, share = peer / ours, size / ours / copy_rate
        judged = f"{target:.0%} of a copy: {verdict(share, target)}" if target else ""
        judged = f"0.9×: {verdict(speed_up, 0.9)}" if name in OF_TORCH else judged
        times = both(1e3 * peer, "{:.3f}"), both(1e3 * ours, "{:.3f}")
        yield name, *times, both(speed_up, "{:.2f}×"), both(share, "{:.0%}"), judged


def host_jobs():
    rng = np.random.default_rng(0)
    for side in (128, 256, 512, 1024, 2048):
        x = rng.standard_normal((4, side, side), np.float32)
        yield f"matmul, 4 × {side}³", partial(ov.ops.TransposeBatchMatMul, x, x)
    for side in (256, 1024, 4096, 8192):
        x = rng.standard_normal((side, side), np.float32)
        yield f"SimulatedQuantize, {side}²", partial(ov.ops.SimulatedQuantize, x, 0.02, -127, 127)
        yield f"FakeQuant by mse, {side}²", partial(ov.ops.FakeQuant, x, "int4", 0, calibrator="mse")
        schemes = ["int8:channel", "int4:g128", "nvfp4"]
        yield f"sweep of 3 schemes, {side}²", partial(ov.quant.sweep, {"w": x}, schemes, progress=False)


def transfers(pattern):
    def under(backend, job):
        with ov.backend(backend):
            job()

    for name, job in sorted(host_jobs(), key=lambda named: named[0].partition(",")[0]):
        if pattern in f"host {name}":
            cpu, device = fastest(partial(under, "numba", job), partial(under, "cupy", job), rounds=2)
            yield name, f"{1e3 * cpu:.1f}", f"{1e3 * device:.1f}", f"{cpu / device:.1f}×"


def first_call():
    """Seconds for the first call on the device in a new process: CuPy's import, a context and a kernel."""
    code = "with ov.backend('cupy'): ov.ops.TransposeBatchMatMul([[[1]]], [[[1]]])"
    timing = f"import timeit; print(timeit.timeit({code!r}, 'import opviz as ov; ov.ops.names()', number=1))"
    return float(subprocess.check_output([sys.executable, "-c", timing]))


def main(pattern=""):
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    source, target = cupy.ones(N, np.float32), cupy.empty(N, np.float32)
    copy_rate = (
        2 * source.nbytes / timed(lambda: target.data.copy_from_device_async(source.data, 4 * N)).min()
    )
    print(f"{torch.cuda.get_device_name()}, CuPy {cupy.__version__}, torch {torch.__version__}.")
    print(f"A copy reads and writes {copy_rate / 1e9:,.0f} GB/s. Each cell is queued / alone.")
    header = ["2²⁸ elements", "torch, ms", "opviz, ms", "speed-up", "of a copy's rate", "target"]
    print_table(header, rows(pattern, copy_rate))
    print_table(["host arrays", "numba, ms", "cupy with transfers, ms", "speed-up"], transfers(pattern))
    print(f"\nThe first call on the device takes {first_call():.1f} s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
