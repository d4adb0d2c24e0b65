// libucc, loaded when a group first asks for it.
#pragma once

#include <ucc/api/ucc.h>

#include <functional>
#include <mutex>
#include <shared_mutex>

#include "core/status.h"

namespace opchain::daemon::ucc {

// clang-format off
#define OPCHAIN_UCC_FUNCTIONS(X) \
  X(status_string) X(lib_config_read) X(lib_config_release) X(init_version) \
  X(context_config_read) X(context_config_release) X(context_create) X(context_progress) \
  X(context_destroy) X(team_create_post) X(team_create_test) X(team_destroy) X(collective_init) \
  X(collective_post) X(collective_finalize)
// clang-format on

// Each is UCC's function of that name, with "ucc_" in front.
struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OPCHAIN_DECLARE(name) decltype(&ucc_##name) name;
  OPCHAIN_UCC_FUNCTIONS(OPCHAIN_DECLARE)
#undef OPCHAIN_DECLARE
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
