// An entry of a session's table: a tensor, a failure, or the promise of one.
#pragma once

#include "core/loop.h"
#include "core/tensor_view.h"
#include "daemon/runtime/graph/function.h"
#include "daemon/runtime/groups.h"
#include "daemon/runtime/id_set.h"
#include "daemon/runtime/memory.h"
#include "daemon/runtime/waiter.h"

namespace opchain::daemon {

// Every worker's first device is its CPU.
inline constexpr std::uint32_t kHostDevice = 0;

// A tensor and a hold on its storage. Nothing writes to storage that has two holders.
struct HeldTensor {
  TensorView view;
  Ref<Storage> storage;
  std::uint32_t device = 0;
};

// Held by its table until it is freed, and by each op that uses or defines it until that op ends.
struct Object : Counted<Object> {
  enum class State : std::uint8_t { kPlaceholder, kPending, kReady, kFailed };

  Object(Id id, State state, Time created) : state(state), id(id), created(created) {}

  bool resolved() const { return state >= State::kReady; }

  // The spec may be known well before the data.
  void describe(const TensorSpec& spec) {
    static_cast<TensorSpec&>(value.view) = spec;
    describe();
  }
  // The same, for a spec that is in `value` already.
  void describe() {
    described = true;
    wake_all(waiters);
  }
  // After describe(): the object will be dense, in `storage`.
  void place(Ref<Storage> storage) {
    value.view.strides = dense_strides(value.view.shape);
    hold(std::move(storage));
  }
  // The same, with the strides that are in `value` already.
  void hold(Ref<Storage> storage) {
    value.view.data = storage->data();
    value.storage = std::move(storage);
  }
  void share(HeldTensor other) {
    value = std::move(other);
    described = true;
  }
  void resolve(const Status& status) {
    if (status.ok()) {
      state = State::kReady;
    } else {
      state = State::kFailed;
      error = status;
      value.storage = nullptr;
    }
    wake_all(waiters);
  }

  State state;
  bool described : 1 = false;
  bool freed_early : 1 = false;  // A placeholder that is to go as soon as it is defined.
  bool exported : 1 = false;
  bool ticket_spent : 1 = false;
  bool lent : 1 = false;  // An export that the client has mapped, until it frees it.
  Id id;
  Time created;
  HeldTensor value;
  Status error;
  WaiterList waiters;
  // For the output of a define, and of a group.create.
  Ref<Function> function;
  Ref<Group> group;
};

}  // namespace opchain::daemon
