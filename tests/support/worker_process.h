// A real opchaind on a free port or a private socket, for one test.
#pragma once

#include <opchain/opchain.h>

#include <memory>

#include "core/system/descriptor.h"
#include "proto/tls.h"
#include "tests/support/authority.h"
#include "tests/support/device_under_test.h"
#include "tests/support/process.h"

namespace opchain::testing {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

// Every TCP worker of a test has this token.
inline constexpr char kToken[] = "a-token-for-tests-only";

struct WorkerSetup {
  std::string name = "w";
  // Loopback TCP, or else a Unix socket.
  bool tcp = true;
  std::vector<std::string> flags = {};
  // The configuration file.
  std::string yaml = {};
  // The variant whose device ends every op late, from another thread.
  bool delayed = false;
  // A command that executes the worker, such as `env` or `nsenter` with its arguments.
  std::vector<std::string> launcher = {};
  // Where it listens, if on TCP.
  std::string listen = "127.0.0.1:0";
  // Its `gpus` setting, if the tests are on a GPU. By default all workers share the first.
  std::string gpus = "0";
  // Its credentials, such as Authority::usual().issue(). The test's client then has the same.
  std::optional<TlsFiles> tls = {};
};

// The figures of Admin.GetStatus, for the device under test.
struct Usage {
  std::uint64_t sessions, objects, published, chains, queued_ops;
  std::uint64_t ended_ops, in_place_ops, fused_ops;
  std::uint64_t used_bytes, peak_bytes, pooled_bytes;
  std::uint64_t graph_replays, ipc_bytes;
};

class WorkerProcess {
 public:
  // Returns when the worker is ready.
  explicit WorkerProcess(WorkerSetup setup = {});
  // The test fails unless the worker has been ended by it, or now exits cleanly. That is how a
  // sanitizer's report in a worker is noticed.
  ~WorkerProcess();

  const std::string& address() const { return address_; }
  std::string token_file() const { return files_ / "token"; }
  // Its credentials folder and what is in it now, or else nothing.
  std::string credentials() const { return setup_.tls ? files_ / "credentials" : ""; }
  std::shared_ptr<wire::Tls> tls() const;
  // The worker's data_dir.
  const Scratch& data() const { return data_; }
  Process& process() { return *process_; }

  // With the token and the credentials.
  ConnectOptions options(std::chrono::milliseconds lease = std::chrono::seconds(30)) const;
  Cluster connect() const { return opchain::connect({address_}, options()); }
  Usage usage() const;
  // Whether it comes to hold nothing for any session.
  bool becomes_empty() const;

  // These wait for the process to end, and return its exit status.
  int kill();
  int terminate();
  // After either: a new process at the same address.
  void restart();

 private:
  WorkerSetup setup_;
  Scratch files_;
  Scratch data_;
  std::string address_;
  Descriptor socket_;
  std::unique_ptr<Process> process_;
  bool ended_ = false;
};

// Workers called w1, w2 and so on, and one client of them all.
struct TestCluster {
  explicit TestCluster(std::size_t count, const WorkerSetup& setup = {},
                       std::chrono::milliseconds lease = std::chrono::seconds(30));

  std::vector<std::unique_ptr<WorkerProcess>> workers;
  Cluster cluster;
  // One of each worker, of the kind under test.
  std::vector<Device> devices;
};

// The first device of the kind under test of each worker.
std::vector<Device> devices_under_test(const Cluster& cluster);

// The Error that `action` throws. The test fails if there is none.
Error error_of(const std::function<void()>& action);

// An op that needs almost no memory, and keeps a compute thread busy for very roughly so long.
// A GPU's can't be cancelled, so a test that needs that makes one on the CPU and moves its result.
Tensor slow_op(const Device& device, std::chrono::duration<double> about);

}  // namespace opchain::testing
