// Another job, which takes a worker's memory. It begins uploads and never sends their data, so it
// touches no page and costs no time.
#pragma once

#include "tests/fault/testbed.h"

class RawSession;

namespace opchain::testing::fault {

class Hog {
 public:
  Hog(const WorkerProcess& worker, std::size_t least_bytes);
  ~Hog();

  // Leaves less than `least_bytes` free.
  void take_more();
  // The memory is free on return.
  void leave();

 private:
  const std::unique_ptr<RawSession> session_;
  const std::size_t least_bytes_;
  std::uint64_t last_id_ = 0;
};

}  // namespace opchain::testing::fault
