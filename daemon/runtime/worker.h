// The runtime as a whole: devices, sessions and published objects.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>

#include "core/files/tensor_files.h"
#include "core/task_threads.h"
#include "daemon/plugins/plugins.h"
#include "daemon/runtime/fusion_mode.h"
#include "daemon/runtime/memory_queue.h"
#include "daemon/runtime/observer.h"
#include "daemon/runtime/peers.h"
#include "daemon/runtime/session.h"

namespace opchain::daemon {

struct WorkerOptions {
  std::string name;
  std::vector<std::unique_ptr<Device>> devices;
  std::size_t memory_limit_bytes = 0;
  // For each device with its own memory. 0 is most of that.
  std::size_t gpu_memory_limit_bytes = 0;
  std::size_t session_quota_bytes = SIZE_MAX;
  // Null if clients get no files.
  std::unique_ptr<Folder> data = nullptr;
  Limits limits = {};
  Fusion fusion = Fusion::kHot;
  CustomOps custom_ops = {};
  // On the loop.
  std::function<void(const Status&)> on_device_lost = {};
};

struct Publication {
  HeldTensor value;
  ClientInfo publisher;
  Time time;
  // The name of the token that first published under this name.
  std::string owner;
};

// All of it belongs to the loop's thread, so nothing in the runtime takes a lock. It may be
// destroyed once it has no sessions.
class Worker {
 public:
  struct Place {
    std::unique_ptr<Device> device;
    std::unique_ptr<Memory> memory;
    // Whether the host can address its tensors.
    bool on_host = true;
    bool open = true;
    // Ops that wait for it to open.
    WaiterList waiters = {};
    bool opening = false;
    // Why it is of no use any more.
    Status lost = {};
  };
  struct Counters {
    std::uint64_t ended_ops = 0;
    std::uint64_t failed_ops = 0;
    std::uint64_t in_place_ops = 0;
    std::uint64_t fused_ops = 0;
    std::uint64_t plans = 0;
    // Of tensors, to and from clients and peers.
    std::uint64_t sent_bytes = 0;
    std::uint64_t received_bytes = 0;
  };
  // By number. A closed session stays until its running ops have ended.
  using Sessions = std::map<std::uint64_t, std::unique_ptr<Session>>;
  using Catalog = std::map<std::string, Publication>;

  Worker(Loop& loop, Peers& peers, Groups& groups, WorkerOptions options);

  // The session lasts until `listener` hears that it has closed.
  Result<Session*> open_session(SessionOptions options, SessionListener& listener);
  const Sessions& sessions() const { return sessions_; }
  // Null if there is no such open session.
  Session* find_session(std::uint64_t number) const;

  const Catalog& catalog() const { return catalog_; }
  // Only a name's owner or an admin may replace or remove it.
  Status publish(const std::string& name, HeldTensor value, const SessionOptions& publisher);
  Result<const Publication*> lookup(const std::string& name) const;
  Status unpublish(const std::string& name, const Caller& caller);

  void set_quotas(const Quotas& quotas);

  const std::string& name() const { return name_; }
  // Different for each run of the worker.
  std::uint64_t incarnation() const { return incarnation_; }
  const Limits& limits() const { return limits_; }
  const std::deque<Place>& places() const { return places_; }
  bool has_lost_a_device() const;
  const CustomOps& custom_ops() const { return custom_ops_; }
  // A failure whose message is "worker NAME " and then `predicate`.
  Status error(ErrorCode code, std::string_view predicate);

  // For sessions and their ops.
  Loop& loop() const { return loop_; }
  Peers& peers() const { return peers_; }
  Groups& groups() const { return groups_; }
  const Folder* data() const { return data_.get(); }
  // For work that blocks, such as the disk's.
  TaskThreads& background() { return background_; }
  MemoryQueue& memory_queue() { return memory_queue_; }
  Counters& counters() { return counters_; }
  // Null unless a trace is being taken. It changes only between turns.
  Observer* observer() const { return observer_; }
  void set_observer(Observer* observer) { observer_ = observer; }
  Fusion fusion() const { return fusion_; }
  // Adds to the work that runs of ops with this signature have done, and returns the total.
  std::int64_t add_heat(std::size_t signature, std::int64_t work);
  // A number that grows with each call, to order events by.
  std::uint64_t tick() { return ++ticks_; }
  std::uint64_t next_failure_id() { return (incarnation_ + (2 * tick())) | 1; }
  // Whether the op's device can be used. If that isn't known yet, the op is woken when it is.
  std::optional<Status> reach_device(Op& op);
  // Destroys a closed session.
  void forget(const Session& session);

 private:
  void lose(Place& place, const Status& cause);

  Loop& loop_;
  Peers& peers_;
  Groups& groups_;
  const std::string name_;
  const std::uint64_t incarnation_;
  const Limits limits_;
  const std::size_t session_quota_bytes_;
  const Fusion fusion_;
  const CustomOps custom_ops_;
  const std::unique_ptr<Folder> data_;
  const std::function<void(const Status&)> on_device_lost_;
  // Devices report from their own threads, and the report may arrive after the worker has gone.
  const std::shared_ptr<Worker*> self_ = std::make_shared<Worker*>(this);

  MemoryQueue memory_queue_{*this};
  std::deque<Place> places_;
  Catalog catalog_;
  Sessions sessions_;
  std::uint64_t sessions_opened_ = 0;
  std::uint64_t ticks_ = 0;
  Counters counters_;
  Observer* observer_ = nullptr;
  absl::flat_hash_map<std::size_t, std::int64_t> heat_;
  TaskThreads background_{Limits::kMaxBackgroundThreads};
};

}  // namespace opchain::daemon
