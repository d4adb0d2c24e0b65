// What an op takes besides tensors. proto/opchain/v1/op.proto documents each field.
#pragma once

#include <opchain/scalar.h>
#include <opchain/shape.h>

#include <optional>
#include <string>
#include <vector>

#include "core/tensor_view.h"

namespace opchain {

struct Ticket {
  std::uint64_t session = 0;
  std::uint64_t id = 0;
  std::string proof;
  std::uint64_t incarnation = 0;
};

struct Peer {
  std::string address;
  Ticket ticket;
};

struct Attributes {
  std::optional<DType> dtype = {};
  Dims shape = {};
  std::optional<Dims> axes = {};
  bool keepdims = false;
  absl::InlinedVector<Scalar, 2> scalars = {};
  Index index = {};
  // With `shape`: a window on a tensor's elements, as they lie in row-major order.
  Dims strides = {};
  std::int64_t offset = 0;
  bool descending = false;
  bool right = false;

  // For session ops.
  std::string name = {};
  std::string path = {};
  std::vector<std::string> names = {};
  std::optional<Peer> peer = {};
  std::uint64_t scope = 0;
};

}  // namespace opchain
