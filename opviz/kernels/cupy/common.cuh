// Number types, conversions and 16-byte packs. No CUDA header is needed, so NVRTC alone compiles these files.
#pragma once

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

// Shares i = 0 ... n - 1 among all the threads, however many were launched.
#define GRID_STRIDE(i, n) \
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < (n); i += i64(gridDim.x) * blockDim.x)

// An unrolled loop, whose arrays therefore stay in registers.
#define UNROLLED(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

template <class To, class From>
__device__ To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

#ifdef __CUDA_ARCH__
__device__ inline f32 half_to_float(u16 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

__device__ inline u16 float_to_half(f32 x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif

__device__ inline u16 float_to_bfloat(f32 x) {
  u32 bits = bit_cast<u32>(x);
  return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Rounds to odd, after which rounding to 16 bits gives what one direct rounding would.
__device__ inline f32 rounded_to_odd(f64 x) {
  f32 near = x;
  u32 toward_zero = bit_cast<u32>(near) - (fabsf(near) > fabs(x));
  return bit_cast<f32>(toward_zero | (near != x));
}

// A cast that knows the 16-bit floats. It rounds once, to nearest even.
template <class To, class From>
__device__ To convert(From x) {
  constexpr bool to_16_bits = same<To, f16> || same<To, bf16>;
  if constexpr (same<From, f16>) return convert<To>(half_to_float(x.bits));
  else if constexpr (same<From, bf16>) return convert<To>(bit_cast<f32>(u32(x.bits) << 16));
  else if constexpr (to_16_bits && same<From, f64>) return convert<To>(rounded_to_odd(x));
  else if constexpr (same<To, f16>) return {float_to_half(x)};
  else if constexpr (same<To, bf16>) return {float_to_bfloat(x)};
  else return To(x);
}

__device__ inline bool is_finite(f32 x) { return fabsf(x) <= 0x1.fffffep127f; }

// NaN stays NaN, as in np.clip. fminf and fmaxf would drop it.
__device__ inline f32 clamp(f32 x, f32 low, f32 high) { return x < low ? low : x > high ? high : x; }

// W neighbours in memory, which one instruction loads or stores.
template <class T, int W>
struct alignas(sizeof(T) * W < 16 ? sizeof(T) * W : 16) Pack {
  T slots[W];

  __device__ T& operator[](int slot) { return slots[slot]; }
};

template <int W, class T>
__device__ Pack<T, W> load(const T* array, i64 i) {
  return *reinterpret_cast<const Pack<T, W>*>(array + i);
}

template <int W, class T>
__device__ void store(T* array, i64 i, Pack<T, W> pack) {
  *static_cast<Pack<T, W>*>(__builtin_assume_aligned(array + i, alignof(Pack<T, W>))) = pack;
}

template <int W, class T>
__device__ Pack<T, W> filled(T value) {
  Pack<T, W> pack;
  UNROLLED(slot, W) pack[slot] = value;
  return pack;
}
