// Addressing, loading and storing. A dtype is a run-time value here: all threads branch alike,
// which costs little beside the memory traffic, and one kernel serves every dtype.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "daemon/devices/cuda/kernels/parameters.h"

#define OPCHAIN_KERNEL(name, Parameter) \
  extern "C" __global__ void __launch_bounds__(kThreads) name(const __grid_constant__ Parameter p)

namespace opchain::daemon::cuda::kernels {

using std::int64_t;
using std::uint32_t;
using std::uint64_t;

__device__ inline int64_t thread_number() { return (int64_t{blockIdx.x} * kThreads) + threadIdx.x; }
__device__ inline int64_t thread_count() { return int64_t{gridDim.x} * kThreads; }

__device__ inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// Divides `position` by `extent`, and returns the remainder. Neither is negative.
__device__ inline int64_t split(int64_t& position, int64_t extent) {
  const auto quotient = static_cast<int64_t>(static_cast<uint64_t>(position) / extent);
  const int64_t remainder = position - (quotient * extent);
  position = quotient;
  return remainder;
}

__device__ inline int64_t offset_of(const Layout& layout, int64_t position) {
  int64_t sum = 0;
  int axis = 0;
#pragma unroll 1
  for (; axis + 1 < layout.rank; ++axis) {
    sum += split(position, layout.axes[axis].extent) * layout.axes[axis].stride;
  }
  return sum + (position * layout.axes[axis].stride);
}

template <class T>
__device__ inline T& as(std::byte* at) {
  return *reinterpret_cast<T*>(at);
}
template <class T>
__device__ inline const T& as(const std::byte* at) {
  return *reinterpret_cast<const T*>(at);
}

__device__ inline uint64_t load_bits(const std::byte* at, int item) {
  if (item == 4) return as<uint32_t>(at);
  if (item == 8) return as<uint64_t>(at);
  return item == 2 ? as<std::uint16_t>(at) : as<std::uint8_t>(at);
}

__device__ inline void store_bits(std::byte* at, int item, uint64_t bits) {
  if (item == 4) {
    as<uint32_t>(at) = bits;
  } else if (item == 8) {
    as<uint64_t>(at) = bits;
  } else if (item == 2) {
    as<std::uint16_t>(at) = bits;
  } else {
    as<std::uint8_t>(at) = bits;
  }
}

__device__ inline void copy_unit(const std::byte* from, std::byte* to, int unit) {
  if (unit == 16) {
    as<uint4>(to) = as<uint4>(from);
  } else {
    store_bits(to, unit, load_bits(from, unit));
  }
}

__device__ inline bool is_signed(DType dtype) {
  return dtype >= DType::kInt8 && dtype <= DType::kInt64;
}

// As a T, which is a float or an unsigned integer. Only a float takes floats.
template <class T>
__device__ inline T load(const Elements& from, int64_t offset) {
  uint64_t bits = load_bits(from.data + offset, from.item);
  const int spare = 64 - (8 * from.item);
  if (is_signed(from.dtype)) bits = static_cast<int64_t>(bits << spare) >> spare;
  if constexpr (std::is_floating_point_v<T>) {
    if (from.dtype == DType::kFloat32) return __uint_as_float(bits);
    if (from.dtype == DType::kFloat64) return __longlong_as_double(bits);
    if (from.dtype == DType::kFloat16) return __half2float(__ushort_as_half(bits));
    if (from.dtype == DType::kBFloat16) return __uint_as_float(bits << 16);
    if (is_signed(from.dtype)) return static_cast<int64_t>(bits);
  }
  return bits;
}

// The bits of `value` as a float dtype, rounded once.
template <class T>
__device__ inline uint64_t real_bits(T value, DType dtype) {
  if (dtype == DType::kFloat32) return __float_as_uint(value);
  if (dtype == DType::kFloat64) return __double_as_longlong(value);
  if (dtype == DType::kFloat16) return __half_as_ushort(__half(value));
  return __bfloat16_as_ushort(__nv_bfloat16(value));
}

// A float goes to a float dtype, and an unsigned integer to any other.
template <class T>
__device__ inline void store(const Elements& to, int64_t offset, T value) {
  if constexpr (std::is_floating_point_v<T>) {
    store_bits(to.data + offset, to.item, real_bits(value, to.dtype));
  } else {
    store_bits(to.data + offset, to.item, to.dtype == DType::kBool ? value != 0 : value);
  }
}

}  // namespace opchain::daemon::cuda::kernels
