// Work that a worker's sync doesn't cover, such as a download, for sync() to wait for as well.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

namespace opchain::detail {

// Thread-safe.
class Outstanding {
 public:
  // The work lasts until this is dropped, which may be after the Outstanding has gone.
  using Claim = std::shared_ptr<void>;

  Claim begin(std::uint64_t scope);
  // For what has begun so far: in `scope`, or if that is 0, in any.
  void wait(std::uint64_t scope) const;

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable ended;
    // The scope of each, by a rising number.
    std::map<std::uint64_t, std::uint64_t> scopes;
    std::uint64_t begun = 0;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace opchain::detail
