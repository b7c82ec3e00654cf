// The steps before and after cuBLAS.
#include "schedule.cuh"

// HF32: rounds off the low bits, ties away from zero.
template <int W, int G>
__global__ void drop_bits(Schedule schedule, const f32* x, f32* y, i32 bits) {
  GRID_STRIDE(thread, schedule.threads) {
    Share<W, G>(schedule, thread).map(x, y, [&](int, f32 value) {
      u32 rounded = (bit_cast<u32>(value) + (1u << (bits - 1))) >> bits << bits;
      return is_finite(value) ? bit_cast<f32>(rounded) : value;
    });
  }
}

// A column's word holds a float32 scale in bits 31..13, and a 9-bit signed offset in bits 45..37.
template <int W, int G>
__global__ void requantize(Schedule schedule, const f32* products, i8* y, const u64* words) {
  GRID_STRIDE(thread, schedule.threads) {
    Share<W, G> share(schedule, thread);
    auto word = share.look_up(words);
    share.map(products, y, [&](int g, f32 product) {
      f32 scale = bit_cast<f32>(u32(word[g]) & 0xFFFFE000);
      int offset = (int(word[g] >> 37 & 0x1FF) ^ 256) - 256;
      f32 steps = clamp(rintf(product * scale), -256, 255);
      return clamp((steps == steps ? steps : 0) + offset, -128, 127);
    });
  }
}
