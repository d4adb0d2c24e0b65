#include "proto/bulk/rings.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/limits.h"
#include "core/streaming_copy.h"

namespace opchain::wire {
namespace {

constexpr std::size_t kHeaderBytes = 4 * kKiB;
constexpr std::size_t kMaxRingBytes = 4 * kMiB;
// Small enough for the two ends' copies to overlap, and to meet in the cache.
constexpr std::size_t kStrideBytes = 64 * kKiB;

bool take(std::atomic<std::uint32_t>& flag) { return flag != 0 && flag.exchange(0) != 0; }

}  // namespace

std::size_t Rings::file_bytes(std::size_t ring_bytes) { return kHeaderBytes + (2 * ring_bytes); }

Result<Rings> Rings::map(const Descriptor& file, bool dialled) {
  Result<Mapping> memory = map_shared_file(file, true);
  if (!memory.ok()) return memory.status();
  const std::size_t capacity = std::bit_floor((memory->bytes - kHeaderBytes) / 2);
  if (capacity < kStrideBytes || capacity > kMaxRingBytes)
    return invalid("its rings have a bad size");
  return Rings(std::move(memory->data), capacity, dialled);
}

Rings::Rings(std::shared_ptr<std::byte> memory, std::size_t capacity, bool dialled)
    : memory_(std::move(memory)),
      capacity_(capacity),
      own_(reinterpret_cast<Side*>(memory_.get()) + (dialled ? 1 : 0)),
      other_(reinterpret_cast<Side*>(memory_.get()) + (dialled ? 0 : 1)),
      out_(memory_.get() + kHeaderBytes + (dialled ? capacity : 0)),
      in_(memory_.get() + kHeaderBytes + (dialled ? 0 : capacity)) {}

std::optional<Rings::Moved> Rings::write(std::span<const Bytes> pieces) {
  if (written_ - known_read_ + kStrideBytes > capacity_) known_read_ = other_->read;
  if (written_ - known_read_ > capacity_) return std::nullopt;
  const std::size_t room = std::min(capacity_ - (written_ - known_read_), kStrideBytes);
  std::size_t count = 0;
  for (Bytes piece : pieces) {
    while (!piece.empty() && count < room) {
      const std::size_t at = (written_ + count) & (capacity_ - 1);
      const std::size_t length = std::min({piece.size(), room - count, capacity_ - at});
      std::memcpy(out_ + at, piece.data(), length);
      piece = piece.subspan(length);
      count += length;
    }
  }
  if (count == 0) return Moved();
  own_->written = written_ += count;
  return Moved{count, take(other_->awaits_data)};
}

std::optional<Rings::Moved> Rings::read(std::span<std::byte> out) {
  const std::uint64_t ready = other_->written - read_;
  if (ready > capacity_) return std::nullopt;
  const std::size_t at = read_ & (capacity_ - 1);
  const std::size_t count = std::min({ready, out.size(), capacity_ - at, kStrideBytes});
  if (count == 0) return Moved();
  if (out.size() >= kStreamingBytes) {
    streaming_copy(out.data(), in_ + at, count);
  } else {
    std::memcpy(out.data(), in_ + at, count);
  }
  std::atomic_ref(read_).store(read_ + count, std::memory_order_relaxed);
  own_->read = read_;
  return Moved{count, take(other_->awaits_room)};
}

}  // namespace opchain::wire
