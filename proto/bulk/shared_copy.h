// A copy in pieces, which a second thread shares if it is large: one core can't saturate memory.
#pragma once

#include <atomic>
#include <cstring>
#include <future>
#include <semaphore>
#include <span>

#include "core/streaming_copy.h"

namespace opchain::wire {

class SharedCopy {
 public:
  // It goes alone unless it can take the `permit`.
  SharedCopy(std::span<std::byte> out, const std::byte* in, std::binary_semaphore& permit)
      : out_(out), in_(in) {
    if (out.size() < kStreamingBytes || !permit.try_acquire()) return;
    // If the system has no thread to give, this is deferred, and then finds nothing left.
    helper_ = std::async([this, &permit] {
      while (copy_piece() < out_.size()) {
      }
      permit.release();
    });
  }
  // It waits for no more than one piece.
  ~SharedCopy() {
    next_ = out_.size();
    if (helper_.valid()) helper_.wait();
  }

  // Copies one piece, and returns roughly how many bytes are done. That is their number only once
  // all of them are.
  std::size_t advance() {
    const std::size_t end = copy_piece();
    if (end == out_.size() && helper_.valid()) helper_.wait();
    return end;
  }

 private:
  static constexpr std::size_t kPieceBytes = 1 * kMiB;

  // Returns where it ends.
  std::size_t copy_piece() {
    const std::size_t at = std::min(next_.fetch_add(kPieceBytes), out_.size());
    const std::size_t count = std::min(kPieceBytes, out_.size() - at);
    if (out_.size() >= kStreamingBytes) {
      streaming_copy(out_.data() + at, in_ + at, count);
    } else {
      std::memcpy(out_.data() + at, in_ + at, count);
    }
    return at + count;
  }

  const std::span<std::byte> out_;
  const std::byte* const in_;
  std::atomic<std::size_t> next_ = 0;
  std::future<void> helper_;
};

}  // namespace opchain::wire
