// NCCL, which is loaded on first use, and where it may listen.
#pragma once

#include <nccl.h>

#include "daemon/collective/engine.h"

namespace opchain::daemon::nccl {

// clang-format off
#define OPCHAIN_NCCL_FUNCTIONS(X) \
  X(ncclGetVersion) X(ncclGetErrorString) X(ncclGetUniqueId) X(ncclCommInitRankConfig) \
  X(ncclCommGetAsyncError) X(ncclCommFinalize) X(ncclCommDestroy) X(ncclCommAbort) \
  X(ncclGroupStart) X(ncclGroupEnd) X(ncclAllReduce) X(ncclReduce) X(ncclBroadcast) \
  X(ncclAllGather) X(ncclReduceScatter) X(ncclSend) X(ncclRecv)
// clang-format on

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OPCHAIN_DECLARE(name) decltype(&::name) name = nullptr;
  OPCHAIN_NCCL_FUNCTIONS(OPCHAIN_DECLARE)
#undef OPCHAIN_DECLARE

  // Whether it listens anywhere but on loopback.
  bool reaches_other_hosts = false;

  // It blocks. NCCL chooses its interface once for the process, so the first call decides.
  static const Result<Library>& load(const Exposure& exposure);

  // A result as a status, which names `call`. To be in progress is no failure.
  Status check(ncclResult_t result, std::string_view call) const;
};

// The same for all processes that share a loopback interface, and for no others.
std::string loopback_identity();

}  // namespace opchain::daemon::nccl
