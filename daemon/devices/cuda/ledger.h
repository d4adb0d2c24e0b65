// A GPU's buffers, and the work that last touched each. It all needs Lanes::lock().
#pragma once

#include <map>

#include "daemon/devices/cuda/lanes.h"

namespace opchain::daemon::cuda {

// The record stays when a heap hands the buffer out again, so reuse needs no rule of its own: the
// next write follows the last reads.
class Buffer {
 public:
  Buffer(std::size_t bytes, Point allocated) : bytes_(bytes), written_(allocated) {}

  std::size_t bytes() const { return bytes_; }
  // The unfinished work that such an access has to follow.
  Points obstacles(Access access) const;
  // For one that has followed them.
  void note(Access access, Point point);

 private:
  std::size_t bytes_;
  Point written_;
  // Since then: the last of each lane.
  Points read_;
};

class Ledger {
 public:
  explicit Ledger(Lanes& lanes) : lanes_(lanes) {}

  Lanes& lanes() const { return lanes_; }

  // Null if the GPU has no room, or is lost.
  std::byte* allocate(std::size_t bytes);
  // The driver gets it back once its work has run.
  void free(std::byte* data);
  // The one that `data` lies in, or null.
  Buffer* find(const std::byte* data);

 private:
  Lanes& lanes_;
  std::map<const std::byte*, Buffer> buffers_;
};

// `lane_of` gives null for a stream that has no lane yet.
std::unique_ptr<Heap> make_gpu_heap(Ledger& ledger, const Lane* (*lane_of)(const Stream&));

}  // namespace opchain::daemon::cuda
