#include "daemon/collective/ucc/closing.h"

#include <dlfcn.h>

#include <cstdint>

#include "daemon/collective/ucc/pace.h"

namespace opchain::daemon::ucc {
namespace {

using namespace std::chrono_literals;

// ucs_status_t, and UCS_INPROGRESS.
using UcxStatus = std::int8_t;
constexpr UcxStatus kInProgress = 1;

// A poll moves one segment, and the rest of an abandoned message may have to go first.
constexpr std::uint64_t kPollsPerPause = 256;

struct Closing {
  bool at_rest;
  Pace pace{1ms, 500ms};
  std::uint64_t polls = 0;
};

// Set within close_context(). UCC's calls leave no other way to pass it.
thread_local Closing* closing = nullptr;

// The caller has loaded the library, though not where RTLD_NEXT would look.
template <class Function>
Function* find_real(const char* library, const char* name) {
  void* const handle = ::dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  check_invariant(handle != nullptr, "UCC and UCX go by their sonames");
  return reinterpret_cast<Function*>(::dlsym(handle, name));
}

}  // namespace

extern "C" UcxStatus ucp_request_check_status(void* request) {
  static const auto real = find_real<UcxStatus(void*)>("libucp.so.0", "ucp_request_check_status");
  const UcxStatus status = real(request);
  if (status == kInProgress && closing != nullptr && ++closing->polls % kPollsPerPause == 0) {
    closing->pace.pause();
  }
  return status;
}

extern "C" void ucc_mpool_cleanup(void* pool, int check_for_leaks) {
  static const auto real = find_real<void(void*, int)>("libucc.so.1", "ucc_mpool_cleanup");
  if (closing == nullptr || closing->at_rest) real(pool, check_for_leaks);
}

void close_context(const Api& api, ucc_context_h context, bool at_rest) {
  Closing state{at_rest};
  closing = &state;
  api.context_destroy(context);
  closing = nullptr;
}

}  // namespace opchain::daemon::ucc
