#include "client/src/fork.h"

#include <openssl/crypto.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <set>
#include <utility>

#include "opchain/error.h"

namespace opchain::detail {

namespace {

struct Descriptors {
  std::mutex mutex;
  std::set<int> all;
  std::atomic<std::uint64_t> forks = 0;
};

// Never destroyed, as a worker may outlast the statics.
Descriptors& descriptors() {
  static auto* const instance = new Descriptors;
  return *instance;
}

void before_fork() {
  descriptors().mutex.lock();
  ++descriptors().forks;
}

void in_child() {
  forked_flag = true;
  for (const int descriptor : std::exchange(descriptors().all, {})) ::close(descriptor);
  descriptors().mutex.unlock();
}

#if OPENSSL_VERSION_MAJOR < 4
// Before version 4, OpenSSL's exit handler takes locks, which in a child may be held by threads
// that it doesn't have. OPENSSL_INIT_NO_ATEXIT is of no use once another library has started
// OpenSSL. But its cleanup runs only once, so a thread begins it here, and is halted before it has
// freed anything.
void preempt_openssl_cleanup() {
  const auto clean_up = [](void* /*unused*/) -> void* {
    OPENSSL_atexit([] {
      while (true) ::pause();
    });
    OPENSSL_cleanup();
    return nullptr;
  };
  pthread_t thread{};
  if (!forked() || ::pthread_create(&thread, nullptr, clean_up, nullptr) != 0) return;
  // This fails once the cleanup has begun.
  while (OPENSSL_init_crypto(0, nullptr) != 0) ::sched_yield();
}

#endif

int register_handlers() {
#if OPENSSL_VERSION_MAJOR < 4
  // Exit handlers run in reverse order, and this has OpenSSL register its own.
  OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CRYPTO_STRINGS, nullptr);
  static_cast<void>(std::atexit(preempt_openssl_cleanup));
#endif
  return ::pthread_atfork(before_fork, [] { descriptors().mutex.unlock(); }, in_child);
}

}  // namespace

void close_on_fork(int descriptor, bool closes) {
  const std::lock_guard lock(descriptors().mutex);
  if (closes) {
    descriptors().all.insert(descriptor);
  } else {
    descriptors().all.erase(descriptor);
  }
}

std::uint64_t forks() { return descriptors().forks; }

void throw_forked() {
  throw Error(ErrorCode::kSessionClosed,
              "this process was forked from one that had opened a cluster, so it can't use "
              "opchain; fork before that, or start a new program, as Python's \"spawn\" and "
              "\"forkserver\" methods do");
}

void watch_for_forks() {
  refuse_if_forked();
  [[maybe_unused]] static const int registered = register_handlers();
}

}  // namespace opchain::detail
