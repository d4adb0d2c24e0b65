#include "daemon/collective/ucc/library.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <thread>
#include <vector>

#include "core/loop.h"
#include "core/system/environment.h"
#include "core/text.h"

namespace opchain::daemon::ucc {
namespace {

using namespace std::chrono_literals;

constexpr auto kExitPatience = 200ms;

// UCX reads some of these as it is loaded, so only the environment can give them. What an operator
// has set there stands.
constexpr const char* kDefaults[] = {
    // Signals are the worker's.
    "UCX_HANDLE_ERRORS=none",
    "UCX_ERROR_SIGNALS=",
    "UCX_DEBUG_SIGNO=0",
    // No patching of malloc, mmap or madvise, and so no cache that would miss a discarded page.
    "UCX_MEM_EVENTS=n",
    "UCX_MEM_MMAP_HOOK_MODE=none",
    "UCX_MEM_CUDA_HOOK_MODE=none",
    "UCX_MEM_MALLOC_HOOKS=n",
    "UCX_MEM_MALLOC_RELOC=n",
    "UCX_MEMTYPE_CACHE=n",
    "UCX_RCACHE_ENABLE=n",
    // A peer could reach a buffer through it after this rank has closed.
    "UCX_MODULES=^cma",
    // No pool of scratch memory, which would outlast every group.
    "UCC_MC_CPU_MPOOL_MAX_ELEMS=0",
    // Nothing to mount, and nothing on standard output.
    "UCX_VFS_ENABLE=n",
    "UCX_LOG_FILE=stderr",
    "UCC_LOG_FILE=stderr",
    // It logs an error for each rank that closes first. Real ones come back as a status.
    "UCC_TL_UCP_LOG_LEVEL=fatal",
    // Every buffer is in host memory.
    "UCC_CLS=basic",
    "UCC_CL_BASIC_TLS=self,ucp",
    // As much as a peer takes by default. With the usual 8K, large messages take far longer.
    "UCX_TCP_TX_SEG_SIZE=64K",
    // The one algorithm for every number of ranks, which takes overlapping blocks of any size.
    "UCC_TL_UCP_TUNE=alltoallv:@pairwise",
    // A rank that has finished polls for the others' sake, and seldom.
    "UCC_THROTTLE_PROGRESS=0",
};

void add_defaults_to_environment() {
  std::vector<std::string> entries;
  for (const std::string_view entry : kDefaults) {
    const std::string name(entry.substr(0, entry.find('=')));
    if (std::getenv(name.c_str()) == nullptr) entries.emplace_back(entry);
  }
  amend_environment(entries);
}

Result<Api> find_api(void* library) {
  const char* missing = nullptr;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(::dlsym(library, name));
    if (function == nullptr) missing = name;
  };
  Api api = {};
#define OPCHAIN_FIND(name) find(api.name, "ucc_" #name);
  OPCHAIN_UCC_FUNCTIONS(OPCHAIN_FIND)
#undef OPCHAIN_FIND
  if (missing != nullptr) return invalid("this host's UCC has no {}", missing);
  return api;
}

}  // namespace

Result<const Library*> Library::load() {
  static const Result<const Library*> library = open();
  return library;
}

Result<const Library*> Library::open() {
  add_defaults_to_environment();
  // Anywhere but in the build tree, whoever can make the build's path could put code there.
  std::error_code ignored;
  const bool installed = !std::filesystem::read_symlink("/proc/self/exe", ignored)
                              .native()
                              .starts_with(OPCHAIN_BUILD_DIR "/");
  void* const handle =
      ::dlopen(installed ? "libucc.so.1" : OPCHAIN_UCC_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return invalid("this host has no UCC: {}", printable(::dlerror()));
  const Result<Api> api = find_api(handle);
  if (!api.ok()) return api.status();

  auto* const library = new Library(*api);
  ::on_exit([](int status, void* self) { static_cast<Library*>(self)->before_exit(status); },
            library);
  return library;
}

Status Library::check(ucc_status_t status, std::string_view action) const {
  if (status >= UCC_OK) return {};
  return failure(ErrorCode::kFailed, "UCC could not {}: {}", action, api_.status_string(status));
}

Status Library::start() const {
  ucc_lib_config_h config = nullptr;
  OPCHAIN_RETURN_IF_FAILED(
      check(api_.lib_config_read(nullptr, nullptr, &config), "read its settings"));
  const std::unique_ptr<ucc_lib_config, decltype(api_.lib_config_release)> owner(
      config, api_.lib_config_release);
  ucc_lib_params_t params = {};
  params.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE;
  // Each context has one thread, but all share UCC's pools.
  params.thread_mode = UCC_THREAD_MULTIPLE;
  ucc_lib_h handle = nullptr;
  OPCHAIN_RETURN_IF_FAILED(
      check(api_.init_version(UCC_API_MAJOR, UCC_API_MINOR, &params, config, &handle), "start"));
  handle_ = handle;
  return {};
}

Result<ucc_context_h> Library::create_context() const {
  const std::lock_guard lock(starting_);
  if (handle_ == nullptr) OPCHAIN_RETURN_IF_FAILED(start());
  ucc_context_config_h config = nullptr;
  OPCHAIN_RETURN_IF_FAILED(
      check(api_.context_config_read(handle_, nullptr, &config), "read its settings"));
  const std::unique_ptr<ucc_context_config, decltype(api_.context_config_release)> owner(
      config, api_.context_config_release);
  // With an out-of-band exchange here, UCC would meet every rank to create and to destroy the
  // context, and would not ask UCX to survive the loss of a peer.
  ucc_context_params_t params = {};
  params.mask = UCC_CONTEXT_PARAM_FIELD_TYPE;
  params.type = UCC_CONTEXT_EXCLUSIVE;
  ucc_context_h context = nullptr;
  OPCHAIN_RETURN_IF_FAILED(
      check(api_.context_create(handle_, &params, config, &context), "open the network"));
  return context;
}

Status Library::spawn(std::function<void()> task) const {
  try {
    std::thread([this, task = std::move(task)] {
      pthread_setname_np(pthread_self(), "ucc");
      const std::shared_lock lock(in_use_);
      task();
    }).detach();
  } catch (const std::system_error& error) {
    return failure(ErrorCode::kLimitExceeded, "can't start a thread for UCC: {}", error.what());
  }
  return {};
}

// The lock is kept, so that a thread that has only just been spawned stays out of UCC.
void Library::before_exit(int exit_status) const {
  const Time deadline = std::chrono::steady_clock::now() + kExitPatience;
  while (!in_use_.try_lock()) {
    if (std::chrono::steady_clock::now() >= deadline) {
      std::fflush(nullptr);
      std::_Exit(exit_status);
    }
    std::this_thread::sleep_for(1ms);
  }
}

}  // namespace opchain::daemon::ucc
