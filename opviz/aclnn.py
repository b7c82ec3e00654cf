"""TransposeBatchMatMul as CANN's aclnn interface offers it: two phases, kernel names and scale words.

>>> x1, x2 = np.ones((2, 3, 4), "float16"), np.ones((2, 4, 5), "float16")
>>> executor = get_workspace_size(x1, x2)
>>> executor.status, executor.simplified_key
(0, 'diy,2/2/2/2/2/1/1/1/9/1')
>>> execute(executor).shape
(3, 2, 5)
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from xarray import DataArray

from opviz import dtypes
from opviz.errors import OpError, Problem, refusal
from opviz.kernels.numpy.matmul import word_fields
from opviz.labels import Spec, TensorLike, integer, on_device, spec, tensor, tensor_or_spec, to_host
from opviz.layouts import stored
from opviz.ops.calls import Call
from opviz.ops.matmul import SIGNED_BIT, job_problems, operand
from opviz.ops.matmul_repairs import repair
from opviz.ops.matmul_rules import PLAIN, SOCS, SWAPPED, Job, Operand, status

__all__ = ["acceptance", "combinations", "execute", "get_workspace_size", "pack_scale", "unpack_scale"]

OP = "TransposeBatchMatMul"
_USE_HF32 = 3
_NAMES = {"ND": "ND", "FRACTAL_NZ": "NZ", "float32": "FP32", "float16": "FP16", "bfloat16": "BF16"}
_IDS = {
    "ND": 2,
    "FRACTAL_NZ": 29,
    "float32": 0,
    "float16": 1,
    "int8": 2,
    "int64": 9,
    "uint64": 10,
    "bfloat16": 27,
}


class Combination(NamedTuple):
    """One registered kernel. `x` is the dtype of both x1 and x2; all but x2 are ND."""

    x: str
    x2_format: str
    bias: str
    scale: str
    y: str

    @property
    def bin_filename(self) -> str:
        return "_".join([OP, *(_NAMES.get(name, name.upper()) for name in self._fields_in_name)])

    @property
    def simplified_key(self) -> str:
        return "diy," + "/".join(str(_IDS[name]) for name in self._fields_in_name)

    @property
    def _fields_in_name(self) -> tuple[str, ...]:
        return "ND", self.x2_format, "ND", "ND", "ND", self.x, self.x, self.bias, self.scale, self.y


_REGISTERED = [
    Combination("float16", "ND", "float16", "int64", "float16"),
    Combination("float16", "ND", "float32", "int64", "float16"),
    Combination("float32", "ND", "float32", "int64", "float32"),
    Combination("bfloat16", "ND", "float32", "int64", "bfloat16"),
    Combination("bfloat16", "ND", "bfloat16", "int64", "bfloat16"),
    Combination("float16", "ND", "float16", "int64", "int8"),
    Combination("float16", "ND", "float16", "uint64", "int8"),
    Combination("bfloat16", "FRACTAL_NZ", "float32", "int64", "bfloat16"),
    Combination("bfloat16", "FRACTAL_NZ", "bfloat16", "int64", "bfloat16"),
    Combination("float16", "FRACTAL_NZ", "float32", "int64", "float16"),
    Combination("float16", "FRACTAL_NZ", "float16", "int64", "float16"),
]


def combinations(soc: str = "a2") -> list[Combination]:
    """The registered dtype and format combinations, in the op definition's order: eleven, or nine on 950."""
    if Call(OP).declaration.attributes["soc"].parse(soc, "soc") != "950":
        return list(_REGISTERED)
    quantizing = [row._replace(x2_format="FRACTAL_NZ") for row in _REGISTERED if row.y == "int8"]
    return [row for row in _REGISTERED if row.bias == row.x] + quantizing


def combination(job: Job) -> Combination:
    """The one that a call selects. An absent bias counts as the dtype of x1, and an absent scale as int64."""
    scale = job.scale.dtype if job.scale else "int64"
    return Combination(job.x1.dtype, "FRACTAL_NZ" if job.nz else "ND", job.x1.dtype, scale, job.y.dtype)


@dataclass
class Executor:
    """What phase one returns. Unless `status` is 0, only `problems` says more.

    `workspace_size` is ours, not the device's: the bytes of the results that the plan holds before `out`.
    """

    status: int
    problems: list[Problem]
    plan: list[str] = field(default_factory=list)
    workspace_size: int = 0
    bin_filename: str | None = None
    simplified_key: str | None = None
    _pending: tuple[Call, Any] | None = None

    def __repr__(self) -> str:
        if self.status:
            return "\n".join([f"status {self.status}", *(f"[{p.rule}] {p}" for p in self.problems)])
        return (
            f"status 0\nplan            {' → '.join(self.plan)}\nbin_filename    {self.bin_filename}\n"
            f"simplified_key  {self.simplified_key}\n"
            f"workspace_size  {self.workspace_size:,} bytes (opviz's own; a device's differs)"
        )


def get_workspace_size(
    x1: TensorLike,
    x2: TensorLike,
    bias: TensorLike = None,
    scale: TensorLike = None,
    perm_x1: Sequence[int] | None = PLAIN,
    perm_x2: Sequence[int] | None = PLAIN,
    perm_y: Sequence[int] | None = SWAPPED,
    cubeMathType: int = 0,
    batch_split_factor: int = 1,
    out: TensorLike = ...,
    *,
    weight_nz: bool | None = None,
    soc: str = "a2",
) -> Executor:
    """Phase one: check, infer, pick a kernel and record a plan. It computes nothing, so specs will do.

    `out` is the caller's output tensor or its spec; left out, it has the result's dtype. None for it or a
    perm is a null pointer. `weight_nz` picks the WeightNz entry point, by default when `x2` is FRACTAL_NZ.
    A `cubeMathType` of 3 (USE_HF32) turns HF32 on, and the other values change nothing.
    """
    math_type, perms = (
        integer(cubeMathType, "cubeMathType"),
        {"perm_x1": perm_x1, "perm_x2": perm_x2, "perm_y": perm_y},
    )
    settings = {"enable_hf32": math_type == _USE_HF32, "batch_split_factor": batch_split_factor, "soc": soc}
    call = Call(OP, x1=x1, x2=x2, bias=bias, scale=scale, **perms, **settings)
    target = None if out is None or out is ... else tensor_or_spec(out)
    absent = [name for name, value in (perms | {"out": out}).items() if value is None]
    problems = [_problem("null", f"{name} is None, a null pointer", f"pass {name}") for name in absent]
    try:
        job = _job(call)
    except OpError as refused:
        return Executor(
            (problems := sorted(problems + refused.problems, key=_nulls_first))[0].status, problems
        )
    entry = job.nz if weight_nz is None else weight_nz
    job = replace(job, out=None if target is None else operand(target), math_type=math_type, weight_nz=entry)
    found = [_problem(p.rule, p.message, p.fix) for p in job_problems(job)]
    # pr1702 alone checks the entry point before the pointers.
    before = job.soc == "pr1702" and entry and not job.nz
    if problems := found[:before] + problems + found[before:]:
        return Executor(status(problems[0].rule), problems)
    y, kernel = job.y, combination(job)
    results = {y.dtype, (job.out or y).dtype}
    size = sum(spec(y.shape).size * dtypes.resolve(dtype).itemsize for dtype in results)
    warnings = [problem for problem in call.check() if problem.level == "warning"]
    return Executor(0, warnings, _plan(job), size, kernel.bin_filename, kernel.simplified_key, (call, target))


def execute(executor: Executor) -> DataArray:
    """Phase two: run the plan, which an executor allows once. Returns the result, and writes it into `out`."""
    if executor.status:
        raise OpError(*executor.problems)
    if executor._pending is None:
        raise refusal("executor", "this executor has run already", "call get_workspace_size for a new one")
    call, out = executor._pending
    if isinstance(out, DataArray) and not on_device(out.data) and not out.data.flags.writeable:
        raise refusal("out", "out is read-only", "pass a writable array, or a spec")
    y = call.run()["y"]
    executor._pending = None
    if out is not None:
        y = tensor(y, dtype=out.dtype)
    if isinstance(out, DataArray):
        out.data[...] = y.data if on_device(out.data) else to_host(y)
    return y


class Verdict(NamedTuple):
    """`problem` is the first broken rule, or None. `fixed` is a call on specs, with its fix made, that passes."""

    problem: Problem | None
    fixed: Call | None

    @property
    def accepted(self) -> bool:
        return self.problem is None


class Acceptance(dict[str, Verdict]):
    """A verdict for each rule set."""

    def __repr__(self) -> str:
        rows = [
            f"{soc:7}" + (f"refused, {p.status} [{p.rule}] {p.message}\nFix: {p.fix}." if p else "accepted")
            for soc, (p, _) in self.items()
        ]
        return "\n".join(textwrap.indent(row, " " * 7).lstrip() for row in rows)


def acceptance(x1: TensorLike, x2: TensorLike, **arguments: Any) -> Acceptance:
    """Would TransposeBatchMatMul accept this call? The three rule sets side by side, from shapes alone.

    >>> x1, x2 = spec((1, 128, 512), "float16"), spec((128, 512, 128), "float16")
    >>> {soc: verdict.accepted for soc, verdict in acceptance(x1, x2, perm_x1=[1, 0, 2]).items()}
    {'pr1702': False, 'a2': True, '950': True}
    """
    verdicts = Acceptance()
    for soc in SOCS:
        job = _job(Call(OP, x1=x1, x2=x2, **arguments | {"soc": soc}))
        if first := next(job_problems(job), None):
            problem = replace(first, status=status(first.rule))
            verdicts[soc] = Verdict(problem, _call_on_specs(repair(job, first.rule)[1]))
        else:
            verdicts[soc] = Verdict(None, None)
    return verdicts


def pack_scale(scale: TensorLike, offset: TensorLike = 0) -> DataArray:
    """The uint64 words for `scale`, as aclnnTransQuantParamV2 builds them.

    Bits 31..13 hold the top of the float32 scale, 45..37 the offset in 9 bits, and bit 46 is set.

    >>> hex(pack_scale(0.1, offset=-3).item())
    '0x7fa03dccc000'
    """
    scales, offsets = tensor(scale, dtype="float32"), to_host(tensor(offset, dtype="float64"))
    if offsets.size != 1 and offsets.shape != scales.shape:
        message = f"offset has shape {offsets.shape} but scale has {scales.shape}"
        raise refusal("shape", message, "give one offset, or one for each scale")
    if np.isnan(offsets).any():
        raise refusal("offset", "offset has NaN", "use numbers from -256 to 255")
    steps = np.clip(np.rint(offsets.squeeze() if offsets.size == 1 else offsets), -256, 255).astype(np.int64)
    fields = to_host(scales).view(np.uint32) & 0xFFFFE000 | (steps & 0x1FF) << 37 | 1 << SIGNED_BIT
    return scales.copy(data=np.asarray(fields).astype(np.uint64))


class ScaleAndOffset(NamedTuple):
    scale: DataArray
    offset: DataArray


def unpack_scale(words: TensorLike) -> ScaleAndOffset:
    """The scales and offsets that the device reads from `words`. A scale keeps only 10 fraction bits.

    >>> [field.item() for field in unpack_scale(0x7FA03DCCC000)]
    [0.0999755859375, -3]
    """
    packed = tensor(words)
    if packed.dtype.name not in ("int64", "uint64"):
        raise refusal("dtype", f"the words are {packed.dtype.name}", "pass int64 or uint64 words")
    fields = word_fields(to_host(packed).ravel().view(np.uint64))
    return ScaleAndOffset(*(packed.copy(data=values.reshape(packed.shape)) for values in fields))


def _job(call: Call) -> Job:
    if foreign := [problem for problem in call.check() if problem.rule == "tiled"]:
        raise OpError(*foreign)
    return call.semantics.job  # type: ignore[attr-defined]


def _problem(rule: str, message: str, fix: str | None) -> Problem:
    return Problem(rule, "error", f"{OP}: {message}", fix, status(rule))


def _nulls_first(problem: Problem) -> bool:
    return problem.rule != "null"


def _plan(job: Job) -> list[str]:
    x2 = "restore the 5-D storage shape of x2" if job.weight_nz else "ReFormat x2 to ND"
    inputs = [
        "Contiguous(x1)",
        "ReFormat x1 to ND",
        "Contiguous(x2)",
        x2,
        *["Contiguous(scale)"] * bool(job.scale),
    ]
    return [*inputs, OP, f"Cast to {(job.out or job.y).dtype}", "ViewCopy into out"]


def _call_on_specs(job: Job) -> Call:
    inputs = {"x1": _spec(job.x1), "x2": _spec(job.x2), "scale": job.scale and _spec(job.scale)}
    return Call(OP, **inputs, **job.perms, enable_hf32=job.hf32, batch_split_factor=job.split, soc=job.soc)


def _spec(x: Operand) -> Spec:
    return stored(spec(x.storage, x.dtype), "FRACTAL_NZ", x.shape) if x.storage else spec(x.shape, x.dtype)
