// Each thread moves one pack of the tiled tensor. The pack's elements may lie apart in the plain tensor, and
// its last few, or all of them, may be padding.
#include "common.cuh"

// The factors of the tiling as nested loops, the fastest first. One turn of the first loop is one pack.
struct Walk {
  i64 packs;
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
};

__device__ inline Place place_of(const Walk& walk, i64 pack) {
  i64 plain = 0, tiled = 0, room[4];
  UNROLLED(axis, 4) room[axis] = walk.limits[axis];
  for (int loop = 0; loop < walk.n_sizes; loop++) {
    i64 turn = pack % walk.sizes[loop];
    pack /= walk.sizes[loop];
    plain += turn * walk.plain_strides[loop];
    tiled += turn * walk.tiled_strides[loop];
    UNROLLED(axis, 4) room[axis] -= axis == walk.axes[loop] ? turn * walk.weights[loop] : 0;
  }
  return {plain, tiled, room[1] > 0 && room[2] > 0 && room[3] > 0 ? room[0] : 0};
}

template <int W, class T>
__device__ bool is_one_access(const T* first, i64 gap, i64 real) {
  return gap == 1 && real >= W && reinterpret_cast<u64>(first) % sizeof(Pack<T, W>) == 0;
}

template <class T, int W>
__global__ void tile(const void* x, void* y, Walk walk) {
  GRID_STRIDE(i, walk.packs) {
    Place place = place_of(walk, i);
    const T* plain = static_cast<const T*>(x) + place.plain;
    Pack<T, W> pack;
    if (is_one_access<W>(plain, walk.gap, place.real)) {
      pack = load<W>(plain, 0);
    } else {
      UNROLLED(slot, W) pack[slot] = slot < place.real ? plain[slot * walk.gap] : T{};
    }
    store(static_cast<T*>(y), place.tiled, pack);
  }
}

template <class T, int W>
__global__ void untile(const void* x, void* y, Walk walk) {
  GRID_STRIDE(i, walk.packs) {
    Place place = place_of(walk, i);
    T* plain = static_cast<T*>(y) + place.plain;
    Pack<T, W> pack = load<W>(static_cast<const T*>(x), place.tiled);
    if (is_one_access<W>(plain, walk.gap, place.real)) {
      store(plain, 0, pack);
    } else {
      UNROLLED(slot, W) if (slot < place.real) plain[slot * walk.gap] = pack[slot];
    }
  }
}
