// How the runtime takes part in collectives. Everything here runs on the loop's thread.
#pragma once

#include <memory>
#include <optional>

#include "core/ops/collective.h"
#include "daemon/runtime/memory.h"
#include "daemon/runtime/waiter.h"

namespace opchain::daemon {

// A row-major tensor, and a hold on its storage.
struct HeldBytes {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  Ref<Storage> storage = nullptr;
};
using Buffers = absl::InlinedVector<HeldBytes, 1>;

inline std::size_t total_bytes(const Buffers& buffers) {
  std::size_t bytes = 0;
  for (const HeldBytes& each : buffers) bytes += each.bytes;
  return bytes;
}

// Which collective of a group: the client's number for the op, and its place among that op's.
struct Key {
  std::uint64_t sequence = 0;
  std::uint32_t step = 0;

  auto operator<=>(const Key&) const = default;
};

// What one rank brings to a collective, a send or a recv.
struct Contribution {
  Agreement call;
  // Unused by a send or a recv.
  Key key = {};
  // Whether the op has no further collective.
  bool last = false;
  // As Turn::call.
  std::uint32_t lockstep_call = 0;
  // For a recv that is declined: whether it stands for any number of them.
  bool repeats = false;
  std::int64_t tag = 0;
  std::uint64_t scope = 0;
  std::uint32_t origin = 0;
  Buffers inputs = {};
  // A recv may get its first later.
  Buffers outputs = {};
};

class Group;

// One collective, send or recv under way. Its waiter is woken whenever one of these changes.
class Exchange {
 public:
  // It must have an outcome by then.
  virtual ~Exchange() = default;

  // Whether all have joined, so that it needs nothing but time.
  virtual bool agreed() const = 0;
  virtual const std::optional<Status>& outcome() const = 0;
  // Unless it has an outcome, this becomes it, and the other ranks hear of it.
  virtual void fail(const Status& error) = 0;

  // For a recv: what it has been matched with, and where that is to go.
  struct Offer {
    TensorSpec spec;
    std::uint32_t source;
  };
  virtual const std::optional<Offer>& offer() const = 0;
  virtual void receive_into(HeldBytes output) = 0;

  // For diagnosis.
  struct Progress {
    const Group& group;
    // A recv that has been matched has its send's key and source.
    const Contribution& own;
    Time started;
    std::optional<Time> agreed;
    std::optional<Time> ended;
  };
  virtual Progress progress() const = 0;
  // Until it is agreed or has an outcome: the ranks that it lacks, or any of which would do.
  virtual std::vector<std::uint32_t> absent() const = 0;
};

// One rank's side of a group. It outlives its exchanges.
class Group : public Counted<Group>, public AutoUnlinkHook {
 public:
  virtual ~Group() = default;

  virtual const GroupPlan& plan() const = 0;
  virtual std::uint32_t rank() const = 0;
  virtual std::uint32_t ranks() const = 0;

  // Connects to the other ranks. `waiter` is woken when joined() has been set.
  virtual void join(Waiter& waiter) = 0;
  virtual const std::optional<Status>& joined() const = 0;
  // Until then: the ranks that it has no link to, or else those that haven't greeted it.
  virtual std::vector<std::uint32_t> unjoined() const = 0;
  // The channel to each rank, and the latest collectives: a GroupReport of the wire protocol.
  virtual std::string report() const = 0;

  // Whether this call's buffers are to be in the memory of the rank's device, where ops may still
  // be at work in them. Otherwise they are in the host's.
  virtual bool takes_device_memory(const Agreement& call) = 0;
  // Whether the root of this call may give its input as its output too, which spares a copy.
  virtual bool passes_through(const Agreement& call) = 0;
  virtual std::unique_ptr<Exchange> start(Contribution contribution, Waiter& waiter) = 0;
  // In place of start(): whoever would have met this rank gets `error`. Of the call, only its kind
  // and root are read. A recv's scope must have been stopped, and it meets only a send of that.
  virtual void decline(const Contribution& contribution, const Status& error) = 0;

  // For when this rank can't tell which messages the others still expect. Ends the group on every
  // rank.
  virtual void abandon(const Status& why) = 0;

  // Refuses a sequence number that has been used.
  virtual Status begin_turn(std::uint64_t sequence) = 0;
  // This rank has no collective from `next` on under that number, perhaps because of `why`. The
  // others needn't be told if its last one said so.
  virtual void end_turn(Key next, const Status& why, bool tell) = 0;
};

using GroupList = boost::intrusive::list<Group, boost::intrusive::constant_time_size<false>>;

class Groups {
 public:
  // `account` is the host's, and peers can map the storage of it that this rank sends from.
  // `device` is the rank's.
  virtual Result<Ref<Group>> create(const GroupPlan& plan, Ref<Account> account,
                                    Device& device) = 0;

 protected:
  ~Groups() = default;
};

}  // namespace opchain::daemon
