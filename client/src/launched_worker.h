// An opchaind process that this one started.
#pragma once

#include <opchain/cluster.h>
#include <sys/types.h>

#include "core/system/address.h"
#include "core/system/descriptor.h"

namespace opchain::detail {

// The worker holds one end of a socket pair, and exits when the other closes. Unlike a parent-death
// signal, that doesn't depend on the life of the thread that launched it.
class LaunchedWorker {
 public:
  LaunchedWorker(const std::filesystem::path& program, std::vector<std::string> arguments,
                 std::vector<std::string> environment, std::string token);
  ~LaunchedWorker();

  // Throws if the worker exits first.
  void wait_until_ready();
  const Address& address() const { return address_; }
  const std::string& token() const { return token_; }
  // From any thread.
  bool exited() const;

  void ask_to_stop() const;
  // Waits for the end of the process, and kills it if that takes long. Returns its wait status.
  int reap();

 private:
  bool wait_for_exit(std::chrono::milliseconds timeout) const;

  Descriptor socket_;
  pid_t pid_ = 0;
  Address address_;
  std::string token_;
};

// Returns when they are all ready.
std::vector<std::shared_ptr<LaunchedWorker>> launch_workers(std::size_t count,
                                                            const LaunchOptions& options);

}  // namespace opchain::detail
