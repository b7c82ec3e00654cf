// Each thread moves TURNS packs of the tiled tensor. A pack's elements may lie apart in the plain tensor, and
// its last few, or all of them, may be padding.
#include "common.cuh"

// The factors of the tiling as nested loops, the fastest first. One turn of the first loop is one pack.
// A thread stands for one turn of each loop but the last, of which it takes every `leap`-th turn.
struct Walk {
  i64 threads, leap;
  i64 gap;        // in the plain tensor, between two elements of a pack
  i64 limits[4];  // the true sizes of the pack's own axis and of the other padded axes
  i32 n_sizes;
  i64 sizes[24], plain_strides[24], tiled_strides[24];
  i32 axes[24];     // the limit that each loop counts toward, or -1,
  i64 weights[24];  // and how far one turn goes toward it
};

struct Place {
  i64 plain, tiled;
  i64 real;  // how many elements, from the pack's first on, are not padding
  bool exists;
};

template <int TURNS>
__device__ Pack<Place, TURNS> places_of(const Walk& walk, i64 thread) {
  i64 plain = 0, tiled = 0, room[4];
  UNROLLED(axis, 4) room[axis] = walk.limits[axis];
  auto turn = [&](int loop, i64 turns) {
    plain += turns * walk.plain_strides[loop];
    tiled += turns * walk.tiled_strides[loop];
    i64 advance = turns * walk.weights[loop];
    UNROLLED(axis, 4) room[axis] -= axis == walk.axes[loop] ? advance : 0;
  };
  int last = walk.n_sizes - 1;
  for (int loop = 0; loop < last; loop++) {
    i64 slower = thread / walk.sizes[loop];
    turn(loop, thread - slower * walk.sizes[loop]);
    thread = slower;
  }
  Pack<Place, TURNS> places;
  UNROLLED(k, TURNS) {
    turn(last, k ? walk.leap : thread);
    bool exists = thread + k * walk.leap < walk.sizes[last];
    places[k] = {plain, tiled, exists && room[1] > 0 && room[2] > 0 && room[3] > 0 ? room[0] : 0, exists};
  }
  return places;
}

template <int W, class T>
__device__ bool is_one_access(const T* first, i64 gap, i64 real) {
  return gap == 1 && real >= W && reinterpret_cast<u64>(first) % sizeof(Pack<T, W>) == 0;
}

template <class T, int W, int TURNS>
__global__ void tile(const void* x, void* y, Walk walk) {
  GRID_STRIDE(thread, walk.threads) {
    auto places = places_of<TURNS>(walk, thread);
    Pack<T, W> packs[TURNS];
    UNROLLED(k, TURNS) {
      const T* plain = static_cast<const T*>(x) + places[k].plain;
      if (is_one_access<W>(plain, walk.gap, places[k].real)) {
        packs[k] = load<W>(plain, 0);
      } else {
        UNROLLED(slot, W) packs[k][slot] = slot < places[k].real ? plain[slot * walk.gap] : T{};
      }
    }
    UNROLLED(k, TURNS) if (places[k].exists) store(static_cast<T*>(y), places[k].tiled, packs[k]);
  }
}

template <class T, int W, int TURNS>
__global__ void untile(const void* x, void* y, Walk walk) {
  GRID_STRIDE(thread, walk.threads) {
    auto places = places_of<TURNS>(walk, thread);
    Pack<T, W> packs[TURNS];
    UNROLLED(k, TURNS) if (places[k].exists) packs[k] = load<W>(static_cast<const T*>(x), places[k].tiled);
    UNROLLED(k, TURNS) {
      T* plain = static_cast<T*>(y) + places[k].plain;
      if (is_one_access<W>(plain, walk.gap, places[k].real)) {
        store(plain, 0, packs[k]);
      } else {
        UNROLLED(slot, W) if (slot < places[k].real) plain[slot * walk.gap] = packs[k][slot];
      }
    }
  }
}
