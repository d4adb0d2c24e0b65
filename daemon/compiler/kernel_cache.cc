#include "daemon/compiler/kernel_cache.h"

#include "daemon/compiler/cost.h"

namespace opchain::daemon {

Kernel::Kernel(KernelSpec spec, KernelCache& cache)
    : cost_(daemon::cost(spec)), spec_(std::move(spec)), cache_(cache) {}

Status Kernel::compile() {
  return make_once(code_, spec_, cache_.counters(), [&] { return cache_.jit_.compile(spec_); });
}

std::shared_ptr<Kernel> KernelCache::find(const KernelSpec& spec) {
  return find_or_add(spec, *this);
}

}  // namespace opchain::daemon
