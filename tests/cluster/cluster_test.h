// What every test of this folder starts from.
#pragma once

#include <opchain/opchain.h>

#include <catch2/catch.hpp>
#include <numeric>

#include "core/limits.h"
#include "tests/support/worker_process.h"

namespace oc = opchain;
using namespace opchain::testing;
using namespace std::chrono_literals;
using Catch::Contains;
using oc::DType;
using oc::ErrorCode;
using oc::kMiB;
using Floats = std::vector<float>;
using Ints = std::vector<std::int64_t>;

template <>
struct Catch::StringMaker<ErrorCode> {
  static std::string convert(ErrorCode code) { return std::string(to_string(code)); }
};

inline Floats floats(const oc::Tensor& x) { return x.fetch<float>().get(); }
inline Ints ints(const oc::Tensor& x) { return x.fetch<std::int64_t>().get(); }

inline Ints iota(std::size_t count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

inline oc::Tensor mebibytes(std::int64_t count, const oc::Device& device) {
  return oc::ones({count, kMiB}, DType::kUInt8, device);
}

// An op that the client can't tell will fail.
inline oc::Tensor failing_op(const oc::Device& device) {
  return oc::floor_divide(oc::ones({2, 3}, DType::kInt64, device),
                          oc::zeros({3}, DType::kInt64, device));
}
