#include "daemon/devices/cuda/ledger.h"

#include <absl/container/btree_set.h>

#include <algorithm>

namespace opchain::daemon::cuda {
namespace {

// Keeps released buffers, so that a steady program calls the driver for no memory. Memory that is
// recycled by the driver is never seen, as every op writes all of its output.
class GpuHeap final : public Heap {
 public:
  GpuHeap(Ledger& ledger, const Lane* (*lane_of)(const Stream&))
      : ledger_(ledger), lane_of_(lane_of) {}
  ~GpuHeap() override { trim(0); }

  std::byte* allocate(std::size_t bytes) override { return allocate_for(nullptr, bytes); }

  std::byte* allocate_for(const Stream* user, std::size_t bytes) override {
    if (bytes == 0) return imaginary_origin();
    bytes = rounded(bytes);
    const std::unique_lock lock = ledger_.lanes().lock();
    if (std::byte* const spare = reuse(bytes, user == nullptr ? nullptr : lane_of_(*user))) {
      return spare;
    }
    std::byte* const data = ledger_.allocate(bytes);
    // The op is to fail for the loss, and not for want of memory.
    return data != nullptr || ledger_.lanes().context().health().ok() ? data : imaginary_origin();
  }

  void release(std::byte* data, std::size_t bytes) override {
    if (data == imaginary_origin()) return;
    spares_.emplace(rounded(bytes), data);
    pooled_bytes_ += rounded(bytes);
  }

  std::size_t pooled_bytes() const override { return pooled_bytes_; }

  void trim(std::size_t keep_bytes) override {
    if (pooled_bytes_ <= keep_bytes) return;
    const std::unique_lock lock = ledger_.lanes().lock();
    while (pooled_bytes_ > keep_bytes) {
      const auto largest = std::prev(spares_.end());
      ledger_.free(largest->second);
      pooled_bytes_ -= largest->first;
      spares_.erase(largest);
    }
  }

 private:
  static constexpr std::size_t kAlignment = 256;
  static constexpr int kMaxTries = 16;

  static std::size_t rounded(std::size_t bytes) { return (bytes + kAlignment - 1) & -kAlignment; }

  // The lowest address comes first, so each call of a function gets the buffers of the last, and
  // its graph needs few updates. One that another lane is at work in would make `user` wait for it.
  std::byte* reuse(std::size_t bytes, const Lane* user) {
    auto spare = spares_.lower_bound({bytes, nullptr});
    for (int tries = 0; spare != spares_.end() && spare->first == bytes && tries < kMaxTries;
         ++spare, ++tries) {
      std::byte* const data = spare->second;
      const Points obstacles = ledger_.find(data)->obstacles(Access::kWrite);
      if (std::ranges::count(obstacles, user, &Point::lane) < std::ssize(obstacles)) continue;
      spares_.erase(spare);
      pooled_bytes_ -= bytes;
      return data;
    }
    return nullptr;
  }

  Ledger& ledger_;
  const Lane* (*lane_of_)(const Stream&);
  // By size, and then by address.
  absl::btree_set<std::pair<std::size_t, std::byte*>> spares_;
  std::size_t pooled_bytes_ = 0;
};

}  // namespace

Points Buffer::obstacles(Access access) const {
  Points points;
  if (!written_.passed()) points.push_back(written_);
  if (access == Access::kRead) return points;
  for (const Point& point : read_) {
    if (!point.passed()) points.push_back(point);
  }
  return points;
}

void Buffer::note(Access access, Point point) {
  if (access == Access::kWrite) {
    written_ = point;
    read_.clear();
    return;
  }
  Point* const superseded = std::ranges::find_if(
      read_, [&](const Point& read) { return read.lane == point.lane || read.passed(); });
  if (superseded == read_.end()) {
    read_.push_back(point);
  } else {
    *superseded = point;
  }
}

std::byte* Ledger::allocate(std::size_t bytes) {
  Lane& lane = lanes_.allocating();
  std::byte* const data = lanes_.allocate(bytes, lane);
  if (data != nullptr) buffers_.emplace(data, Buffer(bytes, lane.now()));
  return data;
}

// On the lane of its last use, so that the driver can promise it to the next allocation at once.
void Ledger::free(std::byte* data) {
  const Points obstacles = buffers_.extract(data).mapped().obstacles(Access::kWrite);
  Lane& lane = obstacles.empty() ? lanes_.allocating() : *obstacles.back().lane;
  for (const Point& point : obstacles) lane.follow(point);
  lanes_.free(data, lane);
}

Buffer* Ledger::find(const std::byte* data) {
  auto found = buffers_.upper_bound(data);
  if (found == buffers_.begin()) return nullptr;
  --found;
  return address(data) - address(found->first) < found->second.bytes() ? &found->second : nullptr;
}

std::unique_ptr<Heap> make_gpu_heap(Ledger& ledger, const Lane* (*lane_of)(const Stream&)) {
  return std::make_unique<GpuHeap>(ledger, lane_of);
}

}  // namespace opchain::daemon::cuda
