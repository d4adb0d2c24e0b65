// A worker's groups, and how their ranks find each other. It belongs to the loop's thread.
#pragma once

#include "daemon/collective/engine.h"
#include "daemon/collective/mesh.h"
#include "proto/tls.h"

namespace opchain::daemon {

class Member;

class Fabric final : public Groups {
 public:
  struct Setting {
    Loop& loop;
    wire::Reactor& reactor;
    Channel best;
    std::chrono::milliseconds liveness;
    Exposure exposure;
    // A socket whose other end is that worker's bulk endpoint, by way of its gRPC service.
    std::function<Result<Descriptor>(const std::string& address)> open_tunnel;
    std::shared_ptr<wire::Tls> tls = nullptr;
  };

  explicit Fabric(Setting setting) : setting_(std::move(setting)) {}

  Result<Ref<Group>> create(const GroupPlan& plan, Ref<Account> account, Device& device) override;

  // A rank that has dialled. The reason for a refusal is such as "a ticket with a wrong proof".
  Status admit(const Ticket& ticket) const;
  // For one that has just been admitted.
  void attach(const Ticket& ticket, std::unique_ptr<wire::Pipe> pipe);

  // Closes the links that are saying goodbye. It may be destroyed once it is idle.
  void hang_up();
  bool idle() const {
    return members_.empty() && leaving_.empty() && dials_ == 0 && lease_.use_count() == 1;
  }

  // For its members.
  const Setting& setting() const { return setting_; }
  wire::Detached dial(GroupPlan plan, std::uint32_t other);
  Result<std::unique_ptr<Engine>> make_engine(const std::string& name, EngineHost host,
                                              Device& device) const;
  void retire(const GroupPlan& plan, std::shared_ptr<Mesh> mesh);

 private:
  Member* find(std::uint64_t group, std::uint32_t rank) const;

  const Setting setting_;
  absl::flat_hash_map<std::pair<std::uint64_t, std::uint32_t>, Member*> members_;
  absl::flat_hash_map<const Mesh*, std::shared_ptr<Mesh>> leaving_;
  std::size_t dials_ = 0;
  // Shared with what is left of engines that have gone.
  const std::shared_ptr<void> lease_ = std::make_shared<char>();
};

}  // namespace opchain::daemon
