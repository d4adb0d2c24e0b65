// A graph as a list of steps, with all worked out that depends only on its arguments' strides.
#pragma once

#include <deque>

#include "core/graph/graph.h"
#include "daemon/plugins/plugins.h"
#include "daemon/runtime/ops/placement.h"

namespace opchain::daemon {

// A value. Its spec and strides are fixed. From its step to its last use it has storage or an
// error, and at all other times neither.
struct Slot {
  void hold(Ref<Storage> held, std::byte* data) {
    storage = std::move(held);
    view.data = data;
  }
  void hold(Ref<Storage> whole) {
    view.data = whole->data();
    storage = std::move(whole);
  }
  void clear() {
    hold(nullptr, nullptr);
    if (!error.ok()) error = {};
  }

  TensorView view;
  std::size_t bytes = view.bytes();
  Ref<Storage> storage = nullptr;
  Status error = {};
};

using Slots = absl::InlinedVector<Slot*, 2>;

// A null slot stands for a scalar.
inline Views views_of(const Slots& slots) {
  Views views;
  for (const Slot* slot : slots) views.push_back(slot == nullptr ? nullptr : &slot->view);
  return views;
}

struct PlanStep {
  enum class Kind : std::uint8_t {
    // A failure in what one of these reads passes to all that it writes.
    kCompute,  // Runs `calls`.
    kUpdate,   // The same, on `window` of the first input, whose storage passes to the output.
    kView,     // The output starts `offset` bytes into the input.
    kCustom,   // Its last output is the scratch memory.
    kEffect,
    kCollective,  // The other ranks hear of such a failure.
    kBranch,      // Goes on if its input is true, else to `target`; or to `exit` if it has failed.

    kMove,    // Each input to the output at the same position.
    kCheck,   // Sets `scalar`, which the next step makes a tensor: whether its input has failed.
    kJump,    // To `target`.
    kRepeat,  // The same, unless something has failed since then. That fails what it writes.
    kResult,  // Resolves output `target` of the call.
  };

  Kind kind;
  // To blame.
  const GraphNode* node = nullptr;
  const Graph* graph = nullptr;

  Slots reads = {};
  Slots writes = {};
  // After it, whatever happened.
  Slots drops = {};

  std::vector<Call> calls = {};
  Memo memo = {};
  // An output, and an input that it fits over and that isn't needed afterwards.
  absl::InlinedVector<std::pair<Slot*, Slot*>, 1> donations = {};
  // Whether it is a copy, which a donation makes needless.
  bool only_copies = false;
  // Whether its calls have no elements to write.
  bool is_empty = false;
  // For fused calls: so many steps follow that run them one by one, for when an input has failed.
  std::size_t fallbacks = 0;
  // Roughly how long it holds the loop at most, in units of a small op.
  std::int64_t weight = 1;

  TensorView* window = nullptr;
  std::int64_t offset = 0;
  Scalar* scalar = nullptr;
  const CustomOp* custom = nullptr;
  const Agreement* agreement = nullptr;
  std::size_t target = 0;
  std::size_t exit = 0;
  // For the top of a loop: how many failures the call had had there.
  std::size_t failures = 0;
};

// It holds the state of a call too, so it serves one at a time. Its parts refer to each other.
struct Plan {
  struct Parameter {
    Slot* slot;
    // If it is given as a scalar: those of the `full` that makes it a tensor.
    Attributes* scalar = nullptr;
  };

  std::vector<Parameter> parameters;
  std::vector<PlanStep> steps;
  std::atomic<bool> abandoned = false;

  std::deque<Slot> slots;
  std::deque<Views> operands;
  std::deque<Attributes> attributes;
  std::deque<Agreement> agreements;
};

// `arguments` have the specs of the graph's parameters, and a null one is a scalar. The plan refers
// to the graph.
std::unique_ptr<Plan> make_plan(const Graph& graph, const Views& arguments, const CustomOps& custom,
                                bool fuse);

}  // namespace opchain::daemon
