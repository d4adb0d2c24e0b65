// Threads for work that blocks, started only when there is some.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace opchain {

class TaskThreads {
 public:
  // With one thread, tasks run in order.
  explicit TaskThreads(std::size_t max_threads);
  // Lets the queued tasks finish. A task may be the one to destroy this object.
  ~TaskThreads();

  // From any thread.
  void submit(std::function<void()> task);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace opchain
