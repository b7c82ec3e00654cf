// The two steps of quantization: a scale from a block's bounds, and a value onto the grid. All in float32.
// The structs are the classes of kernels/quantizer.py.
#pragma once
#include "common.cuh"

enum class Rounding { half_even, half_away, floor, ceil, trunc };
enum class Rule { peak, range, floor, rceil };

struct Integers {
  f32 low, high;
};

struct Floats {
  f32 low, high;
  i32 mantissa, min_exponent, n_tapers, tapers[3];
};

struct Table {
  f32 low, high;
  i32 n_midpoints;
  f32 levels[16], midpoints[15];
};

struct Scaling {
  Rule rule;
  bool power2;
  Floats stored;  // all zeros where scales stay float32
  f32 unit, least;
};

struct Quantizer {
  Scaling scaling;
  f32 clip;
};

struct Scale {
  f32 step, zero;
};

template <Rounding R>
__device__ f32 rounded(f32 u) {
  if constexpr (R == Rounding::half_even) return rintf(u);
  else if constexpr (R == Rounding::half_away) return roundf(u);
  else if constexpr (R == Rounding::floor) return floorf(u);
  else if constexpr (R == Rounding::ceil) return ceilf(u);
  else return truncf(u);
}

// These two hold for normal floats, which is enough: a denormal lies below the exponents of every grid.
__device__ inline int floor_log2(f32 x) { return int(bit_cast<u32>(x) >> 23 & 0xFF) - 127; }
__device__ inline f32 power_of_two(int exponent) { return bit_cast<f32>(u32(exponent + 127) << 23); }

// Each onto_grid rounds a value that lies between the grid's ends. NaN stays NaN.
template <Rounding R>
__device__ f32 onto_grid(f32 u, const Integers&) {
  return rounded<R>(u);
}

template <Rounding R>
__device__ f32 onto_grid(f32 u, const Floats& grid) {
  int exponent = floor_log2(u) > grid.min_exponent ? floor_log2(u) : grid.min_exponent;
  int mantissa = grid.mantissa;
  UNROLLED(t, 3) mantissa -= t < grid.n_tapers && abs(exponent) > grid.tapers[t];
  return rounded<R>(u * power_of_two(mantissa - exponent)) * power_of_two(exponent - mantissa);
}

template <Rounding R>
__device__ f32 onto_grid(f32 u, const Table& grid) {
  f32 level = u == u ? grid.levels[0] : u;
  UNROLLED(k, 15) level = k < grid.n_midpoints && u > grid.midpoints[k] ? grid.levels[k + 1] : level;
  return level;
}

// The least power of two >= x, but 0 for 0, and x itself where that power is past float32.
__device__ inline f32 power_of_two_above(f32 x) {
  int exponent;
  f32 fraction = frexpf(x, &exponent);
  return fraction <= 0.5f || exponent == 128 || !is_finite(x) ? x : ldexpf(1, exponent);
}

// A block's scale and zero point, from its least and greatest value and the ends of the grid.
__device__ inline Scale scale_of(f32 least, f32 greatest, f32 low, f32 high, const Scaling& scaling) {
  f32 below = fabsf(least), above = fabsf(greatest);
  if (scaling.power2) {
    below = power_of_two_above(below);
    above = power_of_two_above(above);
  }
  f32 peak = fmaxf(below, above), step = 0;
  switch (scaling.rule) {
    case Rule::peak: step = peak / high; break;
    case Rule::range: step = (above + below) / (high - low); break;
    case Rule::floor: step = peak ? ldexpf(1, floor_log2(peak) - floor_log2(high)) : 0; break;
    case Rule::rceil: step = power_of_two_above(peak / high); break;
  }
  if (scaling.stored.high) {
    f32 in_units = clamp(step / scaling.unit, scaling.least, scaling.stored.high);
    step = scaling.unit * onto_grid<Rounding::half_even>(in_units, scaling.stored);
  }
  step = clamp(step, 0x1p-126f, 0x1.fffffep127f);
  return {step, scaling.rule == Rule::range ? fminf(low + rintf(below / step), high) : 0};
}
