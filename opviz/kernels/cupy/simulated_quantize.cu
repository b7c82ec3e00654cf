#include "schedule.cuh"

// TVM's quantizer. `round` takes ties away from zero.
template <class T, int W, int G>
__global__ void simulated_quantize(Schedule schedule, const T* x, T* y, bool* saw_nan, T scale, T low, T high) {
  GRID_STRIDE(thread, schedule.threads) {
    bool nan = false;
    Share<W, G>(schedule, thread).map(x, y, [&](int, T value) {
      nan |= value != value;
      T steps = value / scale;
      steps = steps < high ? steps : high;  // NaN fails the test, so it becomes `high`
      steps = steps > low ? steps : low;
      return T(round(steps)) * scale;
    });
    if (nan) *saw_nan = true;
  }
}
