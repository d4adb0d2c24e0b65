// Launches as data, so that they can be put off, compared, and replayed as one CUDA graph.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "daemon/devices/cuda/job.h"

namespace opchain::daemon::cuda {

// A kernel with its parameter, or else a library's call with its identity.
struct Launch {
  Function function;
  Grid grid;
  std::string bytes;
  std::function<Status(CUstream)> call;

  Status issue(Context& context, CUstream stream);
};

class Recorder final : public Launcher {
 public:
  void launch(const Function& function, const Grid& grid,
              std::span<const std::byte> parameter) override;
  void call(std::span<const std::byte> identity, std::function<Status(CUstream)> enqueue) override;

  std::vector<Launch> launches;
};

// Runs of launches that keep coming back become graphs. Kernels' parameters may differ from one
// time to the next, as addresses and scalars do: only the nodes that differ are updated.
class Replayer {
 public:
  explicit Replayer(Context& context);
  ~Replayer();

  // It has the effect of issuing each in turn.
  Status issue(std::span<Launch> launches, CUstream stream);

  std::uint64_t replays() const { return replays_; }

 private:
  class Graph;
  struct Entry {
    std::uint64_t last_seen = 0;
    std::uint64_t sightings = 0;
    std::unique_ptr<Graph> graph;
  };

  // Null unless they have become hot.
  Entry* find(std::span<Launch> launches, CUstream stream);

  Context& context_;
  // Libraries' calls are captured on this one, which never runs anything.
  CUstream capturing_ = nullptr;
  absl::flat_hash_map<std::string, Entry> entries_;
  std::uint64_t clock_ = 0;
  std::atomic<std::uint64_t> replays_ = 0;
};

}  // namespace opchain::daemon::cuda
