#include "schedule.cuh"

// Folds each thread's share of x into totals of the type A. The last pass of a mean has a divisor.
template <class Op, class T, class Y, class A, int W, int G>
__global__ void reduce(Schedule schedule, const T* x, Y* y, A identity, f64 divisor) {
  GRID_STRIDE(thread, schedule.threads) {
    Share<W, G> share(schedule, thread);
    auto totals = filled<G>(identity);
    share.each(x, [&](int g, T value) { totals[g] = Op::merge(totals[g], convert<A>(value)); });
    totals = share.template merged<Op>(totals);
    if (same<A, f64> && divisor != 1) UNROLLED(g, G) totals[g] /= divisor;
    share.write(y, totals);
  }
}
