// What an op takes besides tensors. proto/opchain/v1/op.proto documents each field.
#pragma once

#include <opchain/reduction.h>
#include <opchain/scalar.h>
#include <opchain/shape.h>

#include <chrono>
#include <memory>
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

// Where a worker takes bulk connections. Either may be empty.
struct BulkRoute {
  std::string local;
  std::string address;

  bool empty() const { return local.empty() && address.empty(); }
};

struct Peer {
  std::string address;
  Ticket ticket;
  BulkRoute bulk = {};
};

struct GroupPlan {
  struct Member {
    std::string worker;
    std::string address;
    BulkRoute bulk;
  };

  std::uint64_t id = 0;
  std::string secret;
  std::uint32_t rank = 0;
  std::vector<Member> members;
  std::chrono::microseconds timeout = {};
  std::string engine;
};

// One rank's part in a collective.
struct Part {
  static constexpr std::int32_t kAnyRank = -1;

  std::uint64_t group = 0;
  std::uint32_t rank = 0;
  std::uint32_t ranks = 1;
  std::int32_t root = 0;
  Reduction reduction = Reduction::kSum;
  std::int64_t tag = 0;
  Dims counts = {};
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
  std::shared_ptr<const Peer> peer = {};
  std::uint64_t scope = 0;
  std::optional<Part> part = {};
  std::shared_ptr<const GroupPlan> plan = {};
};

inline const Attributes kNoAttributes;

}  // namespace opchain
