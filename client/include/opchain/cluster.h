// A job's sessions on a set of workers.
#pragma once

#include <opchain/tensor.h>

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace opchain {

namespace detail {
class ClusterState;
}

struct ConnectOptions {
  // TCP needs a token. If empty: the one in `credentials`, or else OPCHAIN_TOKEN_FILE, or else the
  // one in OPCHAIN_CREDENTIALS.
  std::filesystem::path token_file = {};
  // A folder with ca.crt, and perhaps tls.crt, tls.key and token. It turns TLS on for every TCP
  // address. If empty, OPCHAIN_CREDENTIALS is used.
  std::filesystem::path credentials = {};
  // How operators see the job. If empty, the program's name.
  std::string job_name = {};
  // A worker that hears nothing of the client for so long frees all that it holds, and a worker
  // that is silent for so long is lost. Shorter breaks go unnoticed.
  std::chrono::milliseconds lease = std::chrono::seconds(30);
  // How long to wait for a worker to accept a session. One that is still starting has this long.
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(5);
  // The most tensor memory to hold on each worker. 0 is as much as the worker allows.
  std::size_t memory_quota_bytes = 0;
  // Whether to keep dialling a worker that was lost or drained, in the background. Once it answers,
  // devices() has it again.
  bool rejoin = false;
};

struct LaunchOptions {
  // Per worker. With 0, the workers divide this process's share of the machine.
  std::size_t threads = 0;
  std::size_t memory_limit_bytes = 0;
  // Where Device::load() and save() work. If empty, they don't.
  std::filesystem::path data_dir = {};
  // Loopback TCP with a fresh token, instead of Unix sockets.
  bool tcp = false;
  // If empty: the opchaind that was installed with this library, or else the one on the PATH.
  std::filesystem::path program = {};
  // More flags for each opchaind.
  std::vector<std::string> arguments = {};
  ConnectOptions session = {};
};

// A worker that an operator is emptying. It works as usual until its time is up, and then the
// session on it ends with kDraining.
struct Drain {
  std::string address;
  // Its CPU, then its GPUs.
  std::vector<Device> devices;
  // Absent if the operator has set no deadline.
  std::optional<std::chrono::milliseconds> time_left;
};

// Dropping the last handle is close(), except that a failure is printed and not thrown, and that
// unfinished work is abandoned while an exception unwinds. Tensors, devices and futures may outlive
// their cluster, and then fail with kSessionClosed.
class Cluster {
 public:
  // The CPU of each worker that isn't known to be lost, in the order that they were added.
  std::vector<Device> devices() const;
  // Their GPUs. A program moves to one by using it in the place of a CPU.
  std::vector<Device> gpus() const;
  // The workers to move tensors away from, and then to remove(). It doesn't wait.
  std::vector<Drain> draining() const;

  // Opens a session on one more worker, or on a lost one again, and returns its devices(). Waits.
  // With all:NAME, it does so for each worker of that name that isn't a live member yet.
  std::vector<Device> add(const std::string& address) const;
  // Waits for that worker's ops and for the transfers from it, then closes its session. With
  // all:NAME, it does so for each member that was found under that name.
  void remove(const std::string& address) const;

  // The tensor that the first worker to know `name` has published. Waits.
  Tensor lookup(const std::string& name) const;

  // Waits for every op issued so far, by any thread. If there were failures that no future has
  // thrown, lost workers included, it throws the first, mentions the rest, and forgets them all.
  void sync() const;

  // sync(), then closes the sessions and stops launched workers, also if it throws.
  void close() const;
  // Closes at once. Unfinished work is dropped, and no failure is reported.
  void abandon() const;

 private:
  friend detail::Access;
  explicit Cluster(std::shared_ptr<detail::ClusterState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::ClusterState> state_;
};

// An address is unix:PATH, host:port or [v6]:port, and the default port is 7470. NAME@host:port
// expects NAME in the worker's certificate, and all:NAME:port is a worker at each of NAME's
// addresses. With none given, OPCHAIN_WORKERS is used, and failing that the default socket. Waits.
Cluster connect(const std::vector<std::string>& addresses = {}, const ConnectOptions& options = {});

// Starts opchaind processes and connects to them. They end with the cluster, or with this process
// however it dies. Waits.
Cluster launch(std::size_t workers, const LaunchOptions& options = {});

}  // namespace opchain
