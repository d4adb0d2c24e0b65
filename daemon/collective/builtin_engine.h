// The engine that works over a group's own links, and so can be admitted by ticket and can abort.
#pragma once

#include <absl/container/btree_map.h>

#include "daemon/collective/engine.h"
#include "daemon/collective/mesh.h"
#include "daemon/collective/routing.h"

namespace opchain::daemon {

class BuiltinEngine final : public Engine {
 public:
  BuiltinEngine(Mesh& mesh, Topology topology) : mesh_(mesh), topology_(std::move(topology)) {}

  std::string_view name() const override { return "builtin"; }
  bool serves(const Agreement& /*call*/) const override { return true; }
  std::unique_ptr<Run> prepare(Work work) override;

  // The latency-optimal algorithm: each rank's inputs travel with its call, and every rank works
  // out its own outputs, with the bits that a Run would give.
  static bool is_small(const Agreement& call);
  static void pack(std::span<const HeldBytes> inputs, std::string& out);
  // `packed` has what pack() gave on each rank.
  Status combine(const Agreement& call, std::span<const std::string_view> packed,
                 std::span<const HeldBytes> outputs) const;

  // As Mesh::Listener's, for kData and kAck frames.
  HeldBytes place(std::uint32_t from, const Frame& frame);
  void take_data(std::uint32_t from, const Frame& frame, Parcel parcel);
  void take_ack(const Frame& frame);
  bool work();

 private:
  class Flow;

  Flow* find(const Frame& frame) const;

  Mesh& mesh_;
  const Topology topology_;
  absl::btree_map<Key, Flow*> flows_;
  // The flow that worked last, so that the next one gets the next turn.
  Key last_worked_;
};

}  // namespace opchain::daemon
