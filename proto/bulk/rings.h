// A ring of shared memory each way, between two processes.
#pragma once

#include <atomic>
#include <optional>
#include <span>

#include "core/system/shared_file.h"

namespace opchain::wire {

using Bytes = std::span<const std::byte>;

// The other end can change any of the memory at any time. So this end keeps its own counts, reads
// the other's once for each use, and looks at no byte before it has copied it out.
//
// No call blocks. One thread may write while another reads. A copy goes on where this left off.
class Rings {
 public:
  struct Moved {
    std::size_t bytes = 0;
    // The other end was waiting for this, and has to be woken.
    bool wakes = false;
  };

  // The size of the file for rings of that size, which is a power of two.
  static std::size_t file_bytes(std::size_t ring_bytes);
  static Result<Rings> map(const Descriptor& file, bool dialled);

  // Nothing if the other end has spoilt the counts.
  std::optional<Moved> write(std::span<const Bytes> pieces);
  std::optional<Moved> read(std::span<std::byte> out);
  // Whether those would move something, or fail. Any thread may ask the first.
  bool readable() const { return other_->written != std::atomic_ref(read_).load(); }
  bool writable() const { return written_ - other_->read != capacity_; }

  // Whether to be woken. Set this first and then look again: the other end stores its count before
  // it reads the flag, so one of the two sees the other.
  void await_data(bool awaits) { own_->awaits_data = awaits; }
  void await_room(bool awaits) { own_->awaits_room = awaits; }

  // One more bit each way, for a pipe's loans.
  void revoke() { own_->revoked = 1; }
  // Unlike a load, this can't pass the reads that it is to vouch for.
  bool revoked() const { return other_->revoked.fetch_or(0) != 0; }

 private:
  // What one end tells the other, each in a cache line of its own. The counts only grow.
  struct Side {
    alignas(128) std::atomic<std::uint64_t> written;
    alignas(128) std::atomic<std::uint64_t> read;
    alignas(128) std::atomic<std::uint32_t> awaits_data;
    std::atomic<std::uint32_t> awaits_room;
    std::atomic<std::uint32_t> revoked;
  };

  Rings(std::shared_ptr<std::byte> memory, std::size_t capacity, bool dialled);

  std::shared_ptr<std::byte> memory_;
  std::size_t capacity_;
  Side* own_;
  Side* other_;
  std::byte* out_;
  const std::byte* in_;
  std::uint64_t written_ = 0;
  std::uint64_t known_read_ = 0;
  mutable std::uint64_t read_ = 0;
};

}  // namespace opchain::wire
