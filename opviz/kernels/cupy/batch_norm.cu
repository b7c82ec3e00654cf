// Sums and per-channel terms are worked out in float64, and each element of y in float32.
#include "schedule.cuh"

__device__ inline f64 inverse_deviation(f64 variance, f64 epsilon) { return 1 / sqrt(variance + epsilon); }

template <class T, int W, int G>
__global__ void bn_sums(Schedule schedule, const T* x, f64* sums, f64* square_sums) {
  GRID_STRIDE(thread, schedule.threads) {
    Share<W, G> share(schedule, thread);
    Pack<f64, G> sum = {}, squares = {};
    share.each(x, [&](int g, T value) {
      f64 wide = convert<f64>(value);
      sum[g] += wide;
      squares[g] += wide * wide;
    });
    share.write(sums, share.template merged<Sum>(sum));
    share.write(square_sums, share.template merged<Sum>(squares));
  }
}

// `results` has five rows: the new mean and variance, batch_mean, batch_variance, and the gain for y.
__global__ void bn_statistics(const f32* sum, const f32* square_sum, const f32* scale, const f32* mean,
                              const f32* variance, f32* results, i64 channels, f64 m, f64 factor, f64 epsilon) {
  GRID_STRIDE(c, channels) {
    f64 batch_mean = sum[c] / m;
    f64 batch_variance = Max::merge(0.0, square_sum[c] / m - batch_mean * batch_mean);
    f64 unbiased = batch_variance * (m > 1 ? m / (m - 1) : 0);
    results[c] = factor * batch_mean + (1 - factor) * mean[c];
    results[channels + c] = factor * unbiased + (1 - factor) * variance[c];
    results[2 * channels + c] = batch_mean;
    results[3 * channels + c] = batch_variance;
    results[4 * channels + c] = scale[c] * inverse_deviation(batch_variance, epsilon);
  }
}

template <class T, int W, int G>
__global__ void bn_normalize(Schedule schedule, const T* x, T* y, const f32* centres, const f32* gains,
                             const f32* shifts) {
  GRID_STRIDE(thread, schedule.threads) {
    Share<W, G> share(schedule, thread);
    auto centre = share.look_up(centres), gain = share.look_up(gains), shift = share.look_up(shifts);
    share.map(x, y, [&](int g, T value) { return (convert<f32>(value) - centre[g]) * gain[g] + shift[g]; });
  }
}

template <class T, int W, int G>
__global__ void bn_gradient_sums(Schedule schedule, const T* grads, const T* x, const f32* batch_mean,
                                 f64* weighted_sums, f64* sums) {
  GRID_STRIDE(thread, schedule.threads) {
    Share<W, G> share(schedule, thread);
    auto centre = share.look_up(batch_mean);
    Pack<f64, G> weighted = {}, sum = {};
    share.each(Both<const T*>{grads, x}, [&](int g, auto values) {
      f64 grad = convert<f64>(values.first);
      weighted[g] += grad * (convert<f64>(values.second) - centre[g]);
      sum[g] += grad;
    });
    share.write(weighted_sums, share.template merged<Sum>(weighted));
    share.write(sums, share.template merged<Sum>(sum));
  }
}

// From the two rows of bn_gradient_sums to diff_scale and diff_offset.
__global__ void bn_diffs(const f64* sums, const f32* batch_variance, f32* diffs, i64 channels, f64 epsilon) {
  GRID_STRIDE(c, channels) {
    diffs[c] = sums[c] * inverse_deviation(batch_variance[c], epsilon);
    diffs[channels + c] = sums[channels + c];
  }
}

// `terms` has three rows: the gain, shift and slope of bn_gradient.
__global__ void bn_gradient_terms(const f32* diff_scale, const f32* diff_offset, const f32* scale,
                                  const f32* batch_variance, f32* terms, i64 channels, f64 m, f64 epsilon) {
  GRID_STRIDE(c, channels) {
    f64 r = inverse_deviation(batch_variance[c], epsilon);
    terms[c] = scale[c] * r;
    terms[channels + c] = diff_offset[c] / m;
    terms[2 * channels + c] = r * diff_scale[c] / m;
  }
}

template <class T, int W, int G>
__global__ void bn_gradient(Schedule schedule, const T* grads, const T* x, T* y, const f32* centres,
                            const f32* gains, const f32* shifts, const f32* slopes) {
  GRID_STRIDE(thread, schedule.threads) {
    Share<W, G> share(schedule, thread);
    auto centre = share.look_up(centres), gain = share.look_up(gains);
    auto shift = share.look_up(shifts), slope = share.look_up(slopes);
    share.map(Both<const T*>{grads, x}, y, [&](int g, auto values) {
      f32 centred = convert<f32>(values.second) - centre[g];
      return gain[g] * (convert<f32>(values.first) - shift[g] - centred * slope[g]);
    });
  }
}
