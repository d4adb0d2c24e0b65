// What the kernel caches of all devices have in common.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <list>
#include <memory>
#include <mutex>

#include "core/status.h"
#include "daemon/compiler/compilation.h"

namespace opchain::daemon {

struct CacheCounters {
  std::atomic<std::uint64_t> hits = 0;
  std::atomic<std::uint64_t> loads = 0;
  std::atomic<std::uint64_t> compiles = 0;
  CompilationLog log;
};

// Thread-safe. It exists before its code does, so that finding one never waits for the compiler.
class LazyKernel {
 public:
  bool ready() const { return ready_.load(std::memory_order_acquire); }

 protected:
  // Returns when this thread or another has made `code`. A failure is tried again next time.
  template <class Code, class Make>
  Status make_once(Code& code, const KernelSpec& spec, CacheCounters& counters, const Make& make) {
    const std::lock_guard lock(compiling_);
    if (ready()) return {};
    const Time begin = std::chrono::steady_clock::now();
    Result<Code> made = make();
    if (!made.ok()) return made.status();
    ++(made->from_disk ? counters.loads : counters.compiles);
    counters.log.add(spec, begin, made->from_disk);
    code = std::move(*made);
    ready_.store(true, std::memory_order_release);
    return {};
  }

 private:
  std::atomic<bool> ready_ = false;
  std::mutex compiling_;
};

// Thread-safe, and outlives its kernels. When full it forgets the one that was found longest ago,
// which stays usable for those who hold it.
template <class Spec, class Kernel>
class SpecCache {
 public:
  explicit SpecCache(std::size_t capacity) : capacity_(capacity) {}

  // A memo in front of this cache adds its own hits.
  CacheCounters& counters() { return counters_; }
  const CacheCounters& counters() const { return counters_; }

 protected:
  // A new kernel is made from the spec and `owner`.
  template <class Owner>
  std::shared_ptr<Kernel> find_or_add(const Spec& spec, Owner& owner) {
    std::shared_ptr<Kernel> evicted;  // Its code goes after the lock is released.
    const std::lock_guard lock(mutex_);
    if (const auto found = by_spec_.find(spec); found != by_spec_.end()) {
      ++counters_.hits;
      newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
      return newest_first_.front();
    }
    if (by_spec_.size() == capacity_) {
      evicted = std::move(newest_first_.back());
      newest_first_.pop_back();
      by_spec_.erase(evicted->spec());
    }
    newest_first_.push_front(std::make_shared<Kernel>(spec, owner));
    by_spec_.emplace(spec, newest_first_.begin());
    return newest_first_.front();
  }

 private:
  using Order = std::list<std::shared_ptr<Kernel>>;

  const std::size_t capacity_;
  CacheCounters counters_;
  std::mutex mutex_;
  Order newest_first_;
  absl::flat_hash_map<Spec, typename Order::iterator> by_spec_;
};

}  // namespace opchain::daemon
