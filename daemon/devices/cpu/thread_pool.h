// The threads that run large ops.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "daemon/devices/cpu/job.h"
#include "daemon/devices/device.h"

namespace opchain::daemon {

// How an abandoned job ends.
Status unwanted();

// Takes one step from each running job in turn, so a job waits for others' steps and never for
// their end. Threads without work sleep.
class ThreadPool {
 public:
  explicit ThreadPool(std::size_t threads);
  // Jobs that haven't ended fail as cancelled.
  ~ThreadPool();

  // Thread-safe, and never waits. The job is ready(). `done` is signalled from a pool thread once
  // the pool has let go of the job. If several tiles fail, the status is that of the first.
  void submit(std::shared_ptr<Job> job, const std::atomic<bool>& abandoned, Event& done);

  // The same, but if the pool is idle, the last job came from the same `source` and this one is
  // brief, then the caller takes a thread's place. It gives the status, and never signals `done`,
  // if the job ends meanwhile.
  std::optional<Status> join(std::shared_ptr<Job> job, const std::atomic<bool>& abandoned,
                             Event& done, const void* source, Buffer& scratch);

 private:
  struct Progress;
  struct Turn;

  void stop();
  void work();
  Status conclude(Progress& progress);
  // These need the mutex.
  bool has_vacancy() const { return !waiting_.empty() && working_ < size_; }
  void linger(std::unique_lock<std::mutex>& lock);
  void run_turn(const std::shared_ptr<Progress>& progress, Buffer& scratch,
                std::unique_lock<std::mutex>& lock);
  Turn take_turn(Progress& progress);
  void end_turn(Progress& progress, Turn turn, Status status);
  void enqueue(std::shared_ptr<Progress> progress);
  void dequeue(Progress& progress);

  const std::size_t size_;
  std::mutex mutex_;
  std::condition_variable wake_;
  // The jobs with a turn that nobody has taken.
  std::deque<std::shared_ptr<Progress>> waiting_;
  // The threads that have a turn, and any caller that has joined them.
  std::size_t working_ = 0;
  // The threads that will look at the queue soon without being woken, as `offers_` changes.
  std::size_t lingering_ = 0;
  std::atomic<std::uint64_t> offers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<std::size_t> jobs_ = 0;
  std::atomic<const void*> last_source_ = nullptr;
  std::vector<std::jthread> threads_;
};

}  // namespace opchain::daemon
