#include "client/src/fork.h"

#include <pthread.h>
#include <unistd.h>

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

}  // namespace

void close_on_fork(int descriptor, bool closes) {
  const std::lock_guard lock(descriptors().mutex);
  if (closes) {
    descriptors().all.insert(descriptor);
  } else {
    descriptors().all.erase(descriptor);
  }
}

std::unique_lock<std::mutex> hold_off_forks() { return std::unique_lock(descriptors().mutex); }

std::uint64_t forks() { return descriptors().forks; }

void throw_forked() {
  throw Error(ErrorCode::kSessionClosed,
              "this process was forked from one that had opened a cluster, so it can't use "
              "opchain; fork before that, or start a new program, as Python's \"spawn\" and "
              "\"forkserver\" methods do");
}

void watch_for_forks() {
  refuse_if_forked();
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(before_fork, [] { descriptors().mutex.unlock(); }, in_child);
}

}  // namespace opchain::detail
