"""What a kernel is told to do, as plain data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tiling:
    """View as `shape`, pad with zeros at the high end to `padded`, view as `split`, permute by `order`.

    `split[axis]` holds the factors of `padded[axis]`, slowest first, and `order` counts all the factors.
    """

    shape: tuple[int, ...]
    padded: tuple[int, ...]
    split: tuple[tuple[int, ...], ...]
    order: tuple[int, ...]

    @property
    def factors(self) -> tuple[int, ...]:
        return tuple(factor for factors in self.split for factor in factors)

    @property
    def tiled(self) -> tuple[int, ...]:
        return tuple(self.factors[axis] for axis in self.order)


@dataclass(frozen=True)
class Matmul:
    """A batched product whose result is stored as (F, M, B / F, N), where F is `split`."""

    x1_swapped: bool
    """x1 is (M, B, K), not (B, M, K)."""
    x2_transposed: bool
    """x2 is (B, N, K), not (B, K, N)."""
    split: int
    dropped_bits: int
    """Low bits rounded off each float32 input (HF32), or 0."""
