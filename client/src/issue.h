// An op on its way into a session. This is all that most of the client knows of a Link, which keeps
// gRPC's headers out of it.
#pragma once

#include <functional>
#include <span>
#include <thread>

#include "client/src/tensor_state.h"
#include "core/graph/graph.h"

namespace opchain::detail {

// How an op ended.
struct Answer {
  Status status;
  std::vector<TensorInfo> specs = {};
  std::string data = {};
};

// Called once, with no lock held: on the I/O thread, or at once if the link has ended.
using Reply = std::function<void(Answer)>;

// A rank's place in its group.
struct Seat {
  // Adds to `unpaired`, and to its context's.
  void pair(std::uint64_t hash);
  // Whether this thread is issuing an op for every rank.
  bool in_lockstep() const {
    return conductor->load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

  std::shared_ptr<TensorState> handle;
  const std::atomic<std::thread::id>* conductor = nullptr;
  // How many it has taken. It grows under its link's mutex, so in the order of the stream.
  std::atomic<std::uint64_t> turns = 0;
  // The sum of its ops' hashes (see Issue::Turn).
  std::atomic<std::uint64_t> unpaired = 0;
  // For the conductor: the number of its call on the whole group, and the same sum for that call,
  // which counts once every rank has its op.
  std::uint32_t call = 0;
  std::uint64_t unpaired_in_call = 0;
};

struct Issue {
  struct Turn {
    Seat* seat;
    // False for an op that has only sends and recvs.
    bool numbered;
    // Hashes that add up to 0 over the ranks once each has had its part: one for the op's sends and
    // recvs, and one for its number. Until then, an op may be waiting for one that isn't issued.
    std::uint64_t messages;
    std::uint64_t number;
  };
  enum class Order : std::uint8_t {
    kOnChain,  // The caller's chain on the device.
    kAlone,    // In the caller's scope, but held up only by its inputs.
    kOutside,  // Not even in the scope.
  };

  std::string_view name;
  std::uint32_t device = 0;
  // A null input stands for a scalar.
  std::span<TensorState* const> inputs = {};
  std::span<TensorState* const> outputs = {};
  // The inputs that the op takes over. One may be named twice.
  std::span<TensorState* const> release = {};
  const Attributes* attributes = nullptr;
  std::span<const std::byte> data = {};
  const Graph* graph = nullptr;
  std::span<const Turn> turns = {};
  Order order = Order::kOnChain;
  // Whether to skip it after a failure on its chain that the program hasn't seen.
  bool guarded = false;
  Reply reply = nullptr;
  // Whether someone is about to wait for it, so that its batch should leave now.
  bool urgent = false;
};

void submit(Link& link, Issue issue);
// The same, urgently, for an op whose answer is just whether it worked.
Future<void> submit_for_status(Link& link, Issue issue);
// The same for an op with side effects, which a trace records instead.
Future<void> side_effect(const Device& device, std::string_view op, const Attributes& attributes,
                         const std::vector<Tensor>& inputs);
std::size_t encoded_bytes(const Graph& graph);
const std::shared_ptr<Context>& context_of(const Link& link);
// Resolves when all earlier ops have ended, or just those of `scope` unless it is 0.
Future<void> sync(Link& link, std::uint64_t scope);

// Throws if the tensor isn't on the device where `op` runs.
void require_device(std::string_view op, const TensorState& tensor, const Device& device);
// Throws if the wire can't carry the text.
void require_text(std::string_view what, const std::string& text);

}  // namespace opchain::detail
