// Memory for what is fetched. Fresh pages cost more than the fetch, so the last large buffer that
// was dropped serves the next of its size. Thread-safe.
#pragma once

#include <memory>
#include <mutex>

#include "core/loop.h"

namespace opchain::detail {

class HostMemory : public std::enable_shared_from_this<HostMemory> {
 public:
  // Uninitialised, and aligned to 64 bytes. It may outlive this object.
  std::shared_ptr<std::byte> allocate(std::size_t bytes);
  // Gives the spare buffer back to the system, if it has lain unused for a while.
  void trim();
  // The same at once, and from now on.
  void close();

 private:
  void keep(std::shared_ptr<std::byte> buffer, std::size_t bytes);

  std::mutex mutex_;
  std::shared_ptr<std::byte> spare_;
  std::size_t spare_bytes_ = 0;
  Time kept_;
  bool closed_ = false;
};

}  // namespace opchain::detail
