// What a Tensor handle refers to, and the library's way into the public classes.
#pragma once

#include <opchain/cluster.h>
#include <opchain/ops.h>

#include <atomic>

#include "core/tensor_view.h"
#include "opchain/scope.h"

namespace opchain {
class Group;
class Rank;
}  // namespace opchain

namespace opchain::detail {

struct GroupState;

using Id = std::uint64_t;

[[noreturn]] void refuse_traced();

struct TensorState {
  TensorState(std::shared_ptr<Link> link, std::uint32_t device)
      : link(std::move(link)), device(device) {}
  // Frees the object.
  ~TensorState();

  // Null until the spec is known. It never changes afterwards.
  const TensorSpec* known_spec() const {
    return described.load(std::memory_order_acquire) ? &spec : nullptr;
  }
  // Before the state is shared, or else through Link::describe().
  void describe(TensorSpec known) {
    spec = std::move(known);
    described.store(true, std::memory_order_release);
  }

  // Null for a value of a trace.
  const std::shared_ptr<Link> link;
  const std::uint32_t device;
  std::atomic<bool> described = false;
  TensorSpec spec;
  // 0 before an op defines the object, and after one has taken it over.
  Id id = 0;
  // The link's count of ops at the object's latest use. The link's mutex guards it.
  std::uint64_t last_use = 0;

  // For a value of a trace: Trace::serial(), its ValueId, and whether it promotes as a number.
  std::uint64_t trace = 0;
  std::uint32_t value = 0;
  bool weak = false;
};

struct Access {
  // Throws for an empty handle.
  static const std::shared_ptr<TensorState>& state(const Tensor& tensor) {
    if (!tensor) [[unlikely]] {
      throw Error(ErrorCode::kInvalidArgument,
                  "a Tensor is empty: it was never set, or moved from");
    }
    return tensor.state_;
  }
  // Also throws for a value of a trace.
  static const std::shared_ptr<TensorState>& real(const Tensor& tensor) {
    if (state(tensor)->trace != 0) [[unlikely]] {
      refuse_traced();
    }
    return tensor.state_;
  }
  static Tensor tensor(std::shared_ptr<TensorState> state) {
    Tensor tensor;
    tensor.state_ = std::move(state);
    return tensor;
  }

  static const std::shared_ptr<Link>& link(const Device& device) { return device.link_; }
  static std::uint32_t index(const Device& device) { return device.index_; }
  static Device device(std::shared_ptr<Link> link, std::uint32_t index) {
    return {std::move(link), index};
  }
  // The state for an op's output.
  static std::shared_ptr<TensorState> new_state(const Device& device) {
    return std::make_shared<TensorState>(device.link_, device.index_);
  }

  static const Tensor* tensor(const Operand& operand) { return operand.tensor_; }
  static Tensor* expiring(const Operand& operand) { return operand.expiring_; }
  static const Scalar& scalar(const Operand& operand) { return operand.scalar_; }

  template <class T>
  static std::shared_ptr<FutureState> state(const Future<T>& future) {
    return future.state_;
  }
  static const std::shared_ptr<GroupState>& state(const Group& group);
  static GroupState& state(const Rank& rank);
  static ChainOwner& owner(const Scope& scope) { return *scope.owner_; }
  static Cluster cluster(std::shared_ptr<ClusterState> state) { return Cluster(std::move(state)); }
};

}  // namespace opchain::detail
