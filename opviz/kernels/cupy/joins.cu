#include "common.cuh"

// Copies `rows` rows of `width` words. A pitch is the distance from one row to the next, in words.
template <class Word>
__global__ void copy_rows(const void* from, void* to, i64 rows, i64 width, i64 from_pitch, i64 to_pitch) {
  GRID_STRIDE(i, rows * width) {
    i64 row = i / width, column = i % width;
    static_cast<Word*>(to)[row * to_pitch + column] = static_cast<const Word*>(from)[row * from_pitch + column];
  }
}
