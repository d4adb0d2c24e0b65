#include "daemon/compiler/kernel_cache.h"

#include "daemon/compiler/cost.h"

namespace opchain::daemon {

Kernel::Kernel(KernelSpec spec, KernelCache& cache)
    : cost_(daemon::cost(spec)), spec_(std::move(spec)), cache_(cache) {}

Status Kernel::compile() {
  const std::lock_guard lock(compiling_);
  if (ready()) return {};
  Result<Code> code = cache_.jit_.compile(spec_);
  if (!code.ok()) return code.status();
  ++(code->from_disk ? cache_.counters_.loads : cache_.counters_.compiles);
  code_ = std::move(*code);
  ready_.store(true, std::memory_order_release);
  return {};
}

std::shared_ptr<Kernel> KernelCache::find(const KernelSpec& spec) {
  std::shared_ptr<Kernel> evicted;  // Unmapped after the lock is released.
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
  newest_first_.push_front(std::make_shared<Kernel>(spec, *this));
  by_spec_.emplace(spec, newest_first_.begin());
  return newest_first_.front();
}

}  // namespace opchain::daemon
