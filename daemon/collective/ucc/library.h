// libucc, loaded when a group first asks for it.
#pragma once

#include <ucc/api/ucc.h>

#include <functional>
#include <mutex>
#include <shared_mutex>

#include "core/status.h"

namespace opchain::daemon::ucc {

// Each is UCC's function of that name, with "ucc_" in front.
struct Api {
  decltype(&ucc_status_string) status_string;
  decltype(&ucc_lib_config_read) lib_config_read;
  decltype(&ucc_lib_config_release) lib_config_release;
  decltype(&ucc_init_version) init_version;
  decltype(&ucc_context_config_read) context_config_read;
  decltype(&ucc_context_config_release) context_config_release;
  decltype(&ucc_context_create) context_create;
  decltype(&ucc_context_progress) context_progress;
  decltype(&ucc_context_destroy) context_destroy;
  decltype(&ucc_team_create_post) team_create_post;
  decltype(&ucc_team_create_test) team_create_test;
  decltype(&ucc_team_destroy) team_destroy;
  decltype(&ucc_collective_init) collective_init;
  decltype(&ucc_collective_post) collective_post;
  decltype(&ucc_collective_finalize) collective_finalize;
};

// UCC's own state is the process's, so there is one of these, for any thread. It is never
// destroyed, since a thread may be inside UCC for as long as the process lasts.
class Library {
 public:
  // Quick: UCC itself starts with the first context.
  static Result<const Library*> load();

  const Api& api() const { return api_; }
  // An error is kFailed, and reads "UCC could not <action>: <reason>".
  Status check(ucc_status_t status, std::string_view action) const;

  // Needs no other rank, but takes long.
  Result<ucc_context_h> create_context() const;

  // A thread that may call UCC. Nobody can wait to join it, so the process gives it a moment at
  // exit, and then leaves without running UCX's destructors under it.
  Status spawn(std::function<void()> task) const;

 private:
  explicit Library(const Api& api) : api_(api) {}

  static Result<const Library*> open();
  Status start() const;
  void before_exit(int exit_status) const;

  const Api api_;
  mutable std::mutex starting_;
  mutable ucc_lib_h handle_ = nullptr;
  // Shared by the threads of spawn().
  mutable std::shared_mutex in_use_;
};

}  // namespace opchain::daemon::ucc
