// One rank's UCC context and team. It belongs to one thread, which it blocks.
#pragma once

#include <optional>
#include <stop_token>
#include <string>

#include "daemon/collective/ucc/library.h"
#include "daemon/collective/ucc/steps.h"

namespace opchain::daemon::ucc {

class Team {
 public:
  // Gives every rank's bytes in rank order, or nothing once a stop has been requested.
  using AllGather = std::function<std::optional<std::string>(std::string_view own)>;

  // A stop makes join() and run() fail soon. After any failure the team can only be destroyed.
  Team(const Library& library, std::stop_token stop) : library_(library), stop_(std::move(stop)) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  // Waits as close_context() does.
  ~Team();

  Status join(std::uint32_t rank, std::uint32_t ranks, AllGather all_gather);
  // If it fails, UCC may use the call and its buffers until the team has been destroyed.
  Status run(Call& call);
  // Sends what UCX still has queued for calls that are complete here.
  void progress() const { api().context_progress(context_); }

 private:
  const Api& api() const { return library_.api(); }
  template <class Test>
  Status wait(std::size_t bytes, std::string_view action, Test test) const;

  const Library& library_;
  std::stop_token stop_;
  AllGather all_gather_;
  ucc_context_h context_ = nullptr;
  ucc_team_h team_ = nullptr;
  // Whether the team has been made and has no call unfinished.
  bool at_rest_ = false;
};

}  // namespace opchain::daemon::ucc
