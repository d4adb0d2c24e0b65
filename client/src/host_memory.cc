#include "client/src/host_memory.h"

#include <sys/mman.h>

#include "client/src/fork.h"
#include "core/limits.h"

namespace opchain::detail {
namespace {

constexpr std::size_t kHugePageBytes = 2 * kMiB;
// The system's allocator reuses smaller ones itself.
constexpr std::size_t kLargeBytes = 2 * kHugePageBytes;

std::shared_ptr<std::byte> fresh(std::size_t bytes) {
  const std::align_val_t alignment{bytes < kLargeBytes ? 64 : kHugePageBytes};
  auto* const data = static_cast<std::byte*>(::operator new(bytes, alignment));
  // The first touch of huge pages costs a third as much.
  if (bytes >= kLargeBytes) ::madvise(data, bytes, MADV_HUGEPAGE);
  return {data, [alignment](std::byte* own) { ::operator delete(own, alignment); }};
}

}  // namespace

std::shared_ptr<std::byte> HostMemory::allocate(std::size_t bytes) {
  if (bytes < kLargeBytes || bytes > Limits::kMaxSpareHostBytes) return fresh(bytes);
  std::unique_lock lock(mutex_);
  std::shared_ptr<std::byte> buffer = std::move(spare_);
  const bool fits = buffer != nullptr && spare_bytes_ == bytes;
  lock.unlock();
  if (!fits) buffer = fresh(bytes);
  std::byte* const data = buffer.get();
  return {data, [owner = weak_from_this(), buffer = std::move(buffer), bytes](std::byte*) mutable {
            const std::shared_ptr<HostMemory> self = forked() ? nullptr : owner.lock();
            if (self != nullptr) self->keep(std::move(buffer), bytes);
          }};
}

void HostMemory::keep(std::shared_ptr<std::byte> buffer, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  spare_.swap(buffer);
  spare_bytes_ = bytes;
  kept_ = Time::clock::now();
}

void HostMemory::trim() {
  const std::lock_guard lock(mutex_);
  if (Time::clock::now() - kept_ >= Limits().pool_idle) spare_ = nullptr;
}

void HostMemory::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  spare_ = nullptr;
}

}  // namespace opchain::detail
