// The address space, and the checks on each access to it.
#include <cstring>
#include <new>
#include <sstream>

#include "tests/simulator/simulator.h"
#include "tests/simulator/state.h"

namespace opchain::simulator::driver {
namespace {

constexpr std::size_t kRememberedFrees = 4096;
// Beyond this, the uses that the host has seen complete are forgotten.
constexpr std::size_t kRememberedUses = 64;

std::string describe(const Allocation& allocation) {
  std::ostringstream text;
  text << "the " << allocation.size << " bytes of "
       << (allocation.kind == Allocation::Kind::kPinned ? "pinned" : "device") << " memory at 0x"
       << std::hex << allocation.base;
  return text.str();
}

std::string describe(const Allocation::Use& use) {
  std::ostringstream text;
  text << (use.write ? "a write" : "a read") << " of [" << use.first << ", " << use.end << ") by "
       << use.name << " (stream " << use.stamp.stream << ", operation " << use.stamp.tick << ")";
  return text.str();
}

// What was running as its context failed is in no order with what the host does next.
bool is_checked() { return running->step.context->error == CUDA_SUCCESS; }

void require_alive(const Allocation& allocation) {
  if (!is_checked()) return;
  if (allocation.freed) {
    misuse(running->step.name + " uses " + describe(allocation) + " after they were freed");
  }
  if (!running->moment.follows(allocation.allocated)) {
    misuse(running->step.name + " uses " + describe(allocation) +
           " without waiting for their allocation");
  }
}

}  // namespace

std::shared_ptr<Allocation> find_allocation(std::uint64_t address, std::size_t bytes) {
  auto after = state().allocations.upper_bound(address);
  if (after == state().allocations.begin()) return nullptr;
  const auto& found = std::prev(after)->second;
  const std::uint64_t offset = address - found->base;
  return offset < found->size && bytes <= found->size - offset ? found : nullptr;
}

void add_allocation(const std::shared_ptr<Allocation>& allocation) {
  auto& all = state().allocations;
  all.erase(all.lower_bound(allocation->base),
            all.lower_bound(allocation->base + allocation->size));
  all[allocation->base] = allocation;
}

void retire(const std::shared_ptr<Allocation>& allocation) {
  allocation->freed = true;
  allocation->backing.reset();
  allocation->uses = {};
  state().freed.push_back(allocation);
  if (state().freed.size() <= kRememberedFrees) return;
  const auto oldest = state().freed.front().lock();
  state().freed.pop_front();
  if (oldest && find_allocation(oldest->base, 1) == oldest) state().allocations.erase(oldest->base);
}

void require_idle(const Allocation& allocation, const char* action) {
  for (const auto& use : allocation.uses) {
    if (!state().host.covers(use.stamp)) {
      misuse(describe(allocation) + " are " + action + " without waiting for " + describe(use));
    }
  }
}

bool may_access(const Allocation& allocation, bool write) {
  const unsigned allowed = write ? allocation.rights->write : allocation.rights->read;
  return (allowed >> running->step.context->device & 1) != 0;
}

std::byte* open_allocation(Allocation& allocation) {
  require_alive(allocation);
  if (!allocation.backing) {
    constexpr std::align_val_t kAlignment{256};
    allocation.backing.reset(static_cast<std::byte*>(operator new(allocation.size, kAlignment)),
                             [](std::byte* data) { operator delete(data, kAlignment); });
    std::memset(allocation.backing.get(), kPoison, allocation.size);
  }
  running->held.push_back(allocation.backing);
  return allocation.backing.get();
}

void record_use(Allocation& allocation, std::size_t first, std::size_t end, bool write) {
  if (!is_checked()) return;
  require_alive(allocation);
  Allocation::Use use{running->moment.stamp, first, end, write, running->step.name};
  const bool is_crowded = allocation.uses.size() > kRememberedUses;
  std::erase_if(allocation.uses, [&](const Allocation::Use& earlier) {
    if (running->moment.follows(earlier.stamp)) {
      // Whatever would conflict with the earlier use would also conflict with this one.
      if (first <= earlier.first && earlier.end <= end && (write || !earlier.write)) return true;
    } else if (first < earlier.end && earlier.first < end && (write || earlier.write)) {
      misuse("a race on " + describe(allocation) + ": nothing orders " + describe(earlier) +
             " and " + describe(use));
    }
    return is_crowded && state().host.covers(earlier.stamp);
  });
  allocation.uses.push_back(std::move(use));
}

}  // namespace opchain::simulator::driver

using namespace opchain::simulator::driver;

std::byte* opchain::simulator::host_address(const void* pointer, std::size_t bytes, bool write) {
  if (!running) misuse("host_address() is called outside a stream's work");
  if (bytes == 0) return nullptr;
  std::lock_guard lock(state().mutex);
  const auto address = reinterpret_cast<std::uint64_t>(pointer);
  const auto allocation = find_allocation(address, bytes);
  if (!allocation || !may_access(*allocation, write)) {
    std::ostringstream text;
    text << "a library is given " << bytes << " bytes at " << pointer
         << " that its GPU can't reach";
    misuse(text.str());
  }
  const std::size_t first = address - allocation->base;
  record_use(*allocation, first, first + bytes, write);
  return open_allocation(*allocation) + first;
}
