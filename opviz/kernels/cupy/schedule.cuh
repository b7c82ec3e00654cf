// How threads share a tensor. The threads of a run lie side by side, a pack of W elements each, and all step
// by `period` elements, so a warp always reads neighbours:
//
//   a run:   | t0 t1 t2 t3 | t0 t1 t2 t3 | t0 t1 t2 t3 | t0 t1 |
//             <- period  ->
//
// If a run is one group, so is each pack (G = 1), and teams of `lanes` threads merge their totals.
// If a run is a matrix whose columns are the groups, the period is a number of whole rows. Each slot of a
// thread's packs then keeps to one column and has its own total (G = W).
#pragma once
#include "common.cuh"

struct Schedule {
  i64 threads;  // whole warps, so the last few may have nothing to do
  i64 runs, runs_per_line, line, run;
  i64 inner, stretch, groups;
  i64 period;
  i32 lanes;
};

struct Sum {
  template <class A> __device__ static A merge(A a, A b) { return a + b; }
};

struct Product {
  template <class A> __device__ static A merge(A a, A b) { return a * b; }
};

// In Min and Max a NaN wins.
struct Min {
  template <class A> __device__ static A merge(A a, A b) { return b < a || b != b ? b : a; }
};

struct Max {
  template <class A> __device__ static A merge(A a, A b) { return b > a || b != b ? b : a; }
};

// The total over a team of `lanes` threads, in each of them. The whole warp must call this.
template <class Op, class A>
__device__ A team_total(A total, int lanes) {
  for (int apart = lanes / 2; apart; apart /= 2) total = Op::merge(total, __shfl_xor_sync(~0u, total, apart));
  return total;
}

// Two arrays, read in step.
template <class T>
struct Both {
  T first, second;

  __device__ auto operator[](int slot) { return Both<decltype(first.slots[0])>{first[slot], second[slot]}; }
};

template <int W, class T>
__device__ Both<Pack<T, W>> load(Both<const T*> arrays, i64 i) {
  return {load<W>(arrays.first, i), load<W>(arrays.second, i)};
}

// One thread's share of the tensor. `g` counts its G groups.
template <int W, int G>
class Share {
 public:
  __device__ Share(const Schedule& schedule, i64 thread) : schedule(schedule), thread(thread) {
    i64 run = thread * W / schedule.period, offset = thread * W % schedule.period;
    i64 line = run / schedule.runs_per_line, within = run % schedule.runs_per_line * schedule.run;
    i64 start = line * schedule.line + within;
    idle = run >= schedule.runs;
    first = start + offset;
    end = idle ? 0 : start + Min::merge(schedule.run, schedule.line - within);
    column = run * schedule.inner + offset % schedule.inner;
  }

  // This thread's entries of an array with one for each group.
  template <class T>
  __device__ Pack<T, G> look_up(const T* array) const {
    Pack<T, G> entries;
    UNROLLED(g, G) entries[g] = array[(column + g) / schedule.stretch % schedule.groups];
    return entries;
  }

  // Calls visit(g, value) for each element.
  template <class Source, class Visit>
  __device__ void each(Source x, Visit visit) const {
    each_pack(x, [&](i64, auto pack) { UNROLLED(slot, W) visit(slot % G, pack[slot]); });
  }

  // Sets each element of y to f(g, value).
  template <class Source, class Y, class F>
  __device__ void map(Source x, Y* y, F f) const {
    each_pack(x, [&](i64 i, auto pack) {
      Pack<Y, W> results;
      UNROLLED(slot, W) results[slot] = convert<Y>(f(slot % G, pack[slot]));
      store(y, i, results);
    });
  }

  template <class Op, class A>
  __device__ Pack<A, G> merged(Pack<A, G> totals) const {
    if (G == 1) totals[0] = team_total<Op>(totals[0], schedule.lanes);
    return totals;
  }

  // Writes merged totals, once for the team.
  template <class Y, class A>
  __device__ void write(Y* y, Pack<A, G> totals) const {
    Pack<Y, G> results;
    UNROLLED(g, G) results[g] = convert<Y>(totals[g]);
    if (!idle && thread % schedule.lanes == 0) store(y, thread / schedule.lanes * G, results);
  }

 private:
  const Schedule& schedule;
  i64 thread, first, end, column;
  bool idle;

  // Memory is slow to answer, so several packs are asked for before the first is used.
  template <class Source, class Visit>
  __device__ void each_pack(Source x, Visit visit) const {
    constexpr int AHEAD = 4;
    for (i64 i = first; i < end; i += AHEAD * schedule.period) {
      decltype(load<W>(x, i)) packs[AHEAD];
      UNROLLED(k, AHEAD) {
        if (i + k * schedule.period < end) packs[k] = load<W>(x, i + k * schedule.period);
      }
      UNROLLED(k, AHEAD) {
        if (i + k * schedule.period < end) visit(i + k * schedule.period, packs[k]);
      }
    }
  }
};
