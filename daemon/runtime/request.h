// What goes into a session and what comes out, free of any wire format.
// proto/opchain/v1/op.proto gives the fields' meanings.
#pragma once

#include <opchain/shape.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/loop.h"
#include "core/ops/attributes.h"
#include "daemon/runtime/object.h"

namespace opchain::daemon {

class CustomOp;

// What an op has to say besides its outputs.
struct Outcome {
  Status status;
  std::vector<TensorInfo> specs;
  std::string data;
  // From an export without an output, or a fill.
  HeldTensor value;
};

struct Turn {
  Id group_id = 0;
  std::uint64_t sequence = 0;
  bool lockstep = false;
  // Which call on the whole group it belongs to, or 0.
  std::uint32_t call = 0;

  // Null if the turn couldn't begin.
  Ref<Group> group = nullptr;
  // How many collectives the op has had in it.
  std::uint32_t steps = 0;
};

// The parts that most ops lack, kept apart so that those stay small.
struct OpExtras {
  Attributes attributes;
  std::string data;
  std::unique_ptr<Graph> graph;
  const CustomOp* custom = nullptr;
  // How much of an upload has arrived.
  std::size_t received_bytes = 0;
  // Whether all of it is coming over a bulk connection.
  bool filling = false;
  absl::InlinedVector<Turn, 1> turns;
  // For a call: how many sends and recvs it has begun, outside branches and loops.
  std::size_t messages_begun = 0;
  // Whether the op has begun or forgone all that it ever will.
  bool messages_settled = false;
  // What it last attended, which lasts while it waits for Wait::kRanks or Wait::kPeer.
  const Exchange* exchange = nullptr;

  bool has_seen = false;
  std::uint64_t seen_through = 0;
  std::vector<std::uint64_t> seen_errors;

  // If set, the op is to fail with this.
  Status defect;
  // If set, it is called once, when the op has ended.
  std::function<void(Outcome)> on_end;
  Outcome outcome;
};

struct OpRequest {
  std::string_view name;
  std::uint32_t device = 0;
  std::span<const Id> inputs = {};
  std::span<const Id> outputs = {};
  std::span<const Id> release = {};
  Id in_chain = 0;
  Id out_chain = 0;
  std::uint64_t scope = 0;
  std::uint32_t origin = 0;
  Duration timeout = {};
  std::size_t credit_bytes = 0;
  // Whether the listener hears of this op's credits and failure.
  bool reported = false;
  // False for the op behind a Fetch call or a bulk request, which no client has spent credits on.
  bool credited = true;
  bool may_be_awaited = false;
  std::unique_ptr<OpExtras> extras = nullptr;
};

// Hears what a session's client must be told. It must not call back into the session.
class SessionListener {
 public:
  virtual void on_credit(Id chain, std::size_t bytes) = 0;
  virtual void on_failure(Id chain, std::uint64_t serial, std::uint64_t scope,
                          const Status& error) = 0;
  // The last call. The session may be gone as soon as this returns.
  virtual void on_closed(const Status& reason) = 0;

 protected:
  ~SessionListener() = default;
};

struct ClientInfo {
  std::string job_id;
  std::string job_name;
  std::string host;
  std::int64_t pid = 0;
};

}  // namespace opchain::daemon
