// What moves and reduces a collective's data, once the ranks have agreed on the call. All of it is
// used on the loop's thread, and nothing here may block.
#pragma once

#include <functional>
#include <memory>

#include "core/loop.h"
#include "core/system/address.h"
#include "daemon/runtime/groups.h"

namespace opchain::daemon {

// One rank's side of a collective. All that it refers to outlasts its Run.
struct Work {
  // The same on every rank, and never used again in the group.
  Key key;
  const Agreement& call;
  // Row-major, and in host memory but for Engine::takes_device_memory(). They are as infer() gives
  // them for this rank: one that isn't the root has no input to a broadcast or a scatter, and no
  // output from a reduce or a gather. None overlap, but for Group::passes_through().
  std::span<const HeldBytes> inputs;
  std::span<const HeldBytes> outputs;
  // At most once, never after the Run has gone, and never within a call into the engine but hear().
  std::function<void(Status)> done;
};

// It may be destroyed at any time. An engine that then still needs a buffer keeps a hold on it.
class Run {
 public:
  virtual ~Run() = default;

  // Every rank has prepared the same call. Ranks may start several collectives in different orders,
  // and one that is cancelled may never start what the others have.
  virtual void start() = 0;
};

// It serves one rank of one group, and outlives its runs.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual std::string_view name() const = 0;
  // The same on every rank. The built-in engine takes what another leaves.
  virtual bool serves(const Agreement& call) const = 0;
  // As Group's.
  virtual bool takes_device_memory() const { return false; }
  virtual std::unique_ptr<Run> prepare(Work work) = 0;
  // What that rank's engine has told this one.
  virtual void hear(std::uint32_t /*from*/, std::string_view /*message*/) {}
};

// An engine's surroundings. It calls none of these once it has been destroyed.
struct EngineHost {
  Loop& loop;
  std::uint32_t rank;
  std::uint32_t ranks;
  // To another rank's hear(), in order. Messages move while that rank is joining or in a
  // collective.
  std::function<void(std::uint32_t to, std::string_view message)> tell;
  // Once, when the engine can take work.
  std::function<void()> ready;
  // The engine can't start or go on. In a later turn, that ends the group on every rank, unless the
  // engine wasn't asked for and never became ready.
  std::function<void(Status)> broke;
};

// Fails if this build or this host has no UCC.
Result<std::unique_ptr<Engine>> make_ucc_engine(EngineHost host);

// Where the worker's configuration lets a library listen that can't authenticate its peers.
struct Exposure {
  bool trusted_network = false;
  std::vector<Address> listeners = {};
  std::optional<Address> advertised = {};
};

// Fails if this build has no NCCL, or `device` isn't a GPU. The engine's work on that may outlast
// it, and `lease` is dropped on the loop when that has ended.
Result<std::unique_ptr<Engine>> make_nccl_engine(EngineHost host, Device& device,
                                                 const Exposure& exposure,
                                                 std::shared_ptr<void> lease);

}  // namespace opchain::daemon
