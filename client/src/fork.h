// The child of a fork has none of the library's threads, and shares its parent's connections, down
// to gRPC's one poll set. So there, handles throw when used and do nothing when dropped.
#pragma once

#include <atomic>
#include <memory>

namespace opchain::detail {

inline std::atomic<bool> forked_flag = false;

// Whether this process was forked from one that had used the library.
inline bool forked() { return forked_flag.load(std::memory_order_relaxed); }
[[noreturn]] void throw_forked();
inline void refuse_if_forked() {
  if (forked()) [[unlikely]] {
    throw_forked();
  }
}

// How often this process has forked since then.
std::uint64_t forks();

// Before the first thread or connection.
void watch_for_forks();

// A child closes these descriptors, so that it can't keep its parent's workers alive.
void close_on_fork(int descriptor, bool closes);

// For an object that owns threads, which a child must leave alone.
template <class T, class... Args>
std::shared_ptr<T> make_unforkable(Args&&... args) {
  watch_for_forks();
  return {new T(std::forward<Args>(args)...), [](T* object) {
            if (!forked()) delete object;
          }};
}

}  // namespace opchain::detail
