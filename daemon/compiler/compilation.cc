#include "daemon/compiler/compilation.h"

#include <algorithm>

#include "daemon/compiler/kernel_spec.h"

namespace opchain::daemon {
namespace {

// Far more than can end between two reads of a trace.
constexpr std::size_t kRemembered = 1024;

}  // namespace

void CompilationLog::add(const KernelSpec& spec, Time begin, bool from_disk) {
  std::string kernel;
  for (const Node& node : spec.nodes) kernel.append(kernel.empty() ? "" : ", ") += node.op->name;
  if (spec.sink.fold != Fold::kNone) kernel += ", reduction";

  const std::lock_guard lock(mutex_);
  if (latest_.size() == kRemembered) latest_.pop_front();
  latest_.push_back({std::move(kernel), begin, std::chrono::steady_clock::now(), from_disk});
}

std::vector<Compilation> CompilationLog::after(Time time) const {
  const std::lock_guard lock(mutex_);
  return {std::ranges::upper_bound(latest_, time, {}, &Compilation::end), latest_.end()};
}

}  // namespace opchain::daemon
