// Whoever has a chain on each device: a thread, or a scope.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/loop.h"
#include "core/status.h"

namespace opchain::detail {

class FailureLedger;
class Link;

class ChainOwner {
 public:
  // How work that may outlast its scope learns that it is to stop.
  struct Ending {
    // Fails once the scope is cancelled or out of time.
    Status check() const;

    std::uint64_t label = 0;
    std::shared_ptr<std::atomic<Time>> time = nullptr;
  };

  // The scope that this thread has entered, or else the thread itself.
  static ChainOwner& current();
  // Returns the one before. Null stands for the thread.
  static ChainOwner* enter(ChainOwner* scope);

  ChainOwner(bool is_scope, std::optional<Time> deadline);
  // Ends its chains, whose ops still run.
  ~ChainOwner();

  // Never used again in this process.
  std::uint64_t id() const { return id_; }
  // Op.scope on the wire.
  std::uint64_t scope() const { return ending_.label; }

  // 0 if there is no deadline. Throws if the scope is cancelled or out of time, which the program
  // has then seen.
  std::uint64_t time_left_us(FailureLedger& ledger) const;
  // Op.timeout_us for a new op: the same, except that it doesn't throw within a step.
  std::uint64_t timeout_us(FailureLedger& ledger) const;
  // Around ops that this thread must issue all or none of. If the scope ends between them, it is
  // left to the workers to stop them. The first throws as time_left_us().
  void begin_step(FailureLedger& ledger) const;
  void end_step();
  bool in_step() const;
  // When it has been cancelled, the dawn of time.
  Time end() const { return *ending_.time; }
  const Ending& ending() const { return ending_; }
  void cancel();

  // The links that it has used.
  void add(const std::shared_ptr<Link>& link);
  std::vector<std::shared_ptr<Link>> links() const;

 private:
  const std::uint64_t id_;
  const Ending ending_;
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<Link>> links_;
};

}  // namespace opchain::detail
