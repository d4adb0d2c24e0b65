#include "daemon/devices/cpu/thread_pool.h"

#include <pthread.h>

#include <chrono>
#include <utility>

namespace opchain::daemon {
namespace {

// How long a thread that has run out of turns looks for more before it sleeps: after the last job's
// end, and in all.
constexpr std::chrono::microseconds kLinger{50}, kLongestLinger{300};

}  // namespace

Status unwanted() { return failure(ErrorCode::kCancelled, "nobody wants the result"); }

// One call on a job: its next step in some tile.
struct ThreadPool::Turn {
  std::int64_t tile = 0;
  std::int64_t step = 0;
  Buffer carry = {};

  Status run(Job& job, Buffer& scratch) try {
    return job.run({tile, step, scratch, carry});
  } catch (const std::bad_alloc&) {
    return failure(ErrorCode::kOutOfMemory, "the system refused scratch memory");
  }
};

struct ThreadPool::Progress {
  std::shared_ptr<Job> job;
  const std::atomic<bool>& abandoned;
  Event& done;

  bool queued = false;
  std::size_t running = 0;
  std::int64_t next_tile = 0;
  // Tiles between steps. They go before new ones, so there are at most as many as threads.
  std::vector<Turn> paused = {};
  Status status = {};
  std::int64_t failed_tile = 0;

  bool has_turn() const { return !paused.empty() || next_tile < job->tiles(); }
};

ThreadPool::ThreadPool(std::size_t threads) {
  try {
    while (threads_.size() < threads) {
      pthread_setname_np(threads_.emplace_back([this] { work(); }).native_handle(), "compute");
    }
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  threads_.clear();
}

bool ThreadPool::would_not_help(const Job& job, const void* source) {
  return last_source_.exchange(source) == source && jobs_ == 0 &&
         (job.tiles() == 1 || threads_.size() == 1);
}

void ThreadPool::submit(std::shared_ptr<Job> job, const std::atomic<bool>& abandoned, Event& done) {
  ++jobs_;
  auto progress = std::make_shared<Progress>(Progress{std::move(job), abandoned, done});
  {
    const std::lock_guard lock(mutex_);
    enqueue(std::move(progress));
    if (lingering_ > 0) return;
  }
  wake_.notify_one();
}

void ThreadPool::enqueue(std::shared_ptr<Progress> progress) {
  if (progress->queued || !progress->has_turn()) return;
  progress->queued = true;
  waiting_.push_back(std::move(progress));
  ++offers_;
}

ThreadPool::Turn ThreadPool::take_turn(Progress& progress) {
  ++progress.running;
  if (progress.paused.empty()) return {progress.next_tile++};
  Turn turn = std::move(progress.paused.back());
  progress.paused.pop_back();
  return turn;
}

void ThreadPool::end_turn(Progress& progress, Turn turn, Status status) {
  --progress.running;
  if (!status.ok() && (progress.status.ok() || turn.tile < progress.failed_tile)) {
    progress.status = std::move(status);
    progress.failed_tile = turn.tile;
  }
  if (!progress.status.ok()) {
    progress.paused.clear();
    progress.next_tile = progress.job->tiles();
    if (std::exchange(progress.queued, false)) {
      std::erase_if(waiting_, [&](const auto& other) { return other.get() == &progress; });
    }
  } else if (++turn.step < progress.job->steps_per_tile()) {
    progress.paused.push_back(std::move(turn));
  }
}

// A chain's next op usually follows at once, and waking a thread takes as long as a few steps.
void ThreadPool::linger(std::unique_lock<std::mutex>& lock) {
  const auto now = std::chrono::steady_clock::now;
  const std::uint64_t seen = offers_;
  ++lingering_;
  lock.unlock();
  const auto latest = now() + kLongestLinger;
  for (auto end = now() + kLinger; offers_ == seen && now() < std::min(end, latest);) {
    std::this_thread::yield();
    if (jobs_ > 0) end = now() + kLinger;
  }
  lock.lock();
  --lingering_;
}

void ThreadPool::work() {
  Buffer scratch;
  std::unique_lock lock(mutex_);
  for (bool has_worked = false;;) {
    if (std::exchange(has_worked, true) && waiting_.empty()) linger(lock);
    wake_.wait(lock, [this] { return !waiting_.empty() || stopping_; });
    if (waiting_.empty()) return;
    const std::shared_ptr<Progress> progress = std::move(waiting_.front());
    waiting_.pop_front();
    progress->queued = false;
    Turn turn = take_turn(*progress);
    enqueue(progress);
    const bool more = !waiting_.empty() && lingering_ == 0;
    lock.unlock();

    // Each thread wakes the next, so a job of two tiles disturbs only two.
    if (more) wake_.notify_one();
    const bool wanted = !progress->abandoned.load(std::memory_order_relaxed) && !stopping_;
    Status status = wanted ? turn.run(*progress->job, scratch) : unwanted();

    lock.lock();
    end_turn(*progress, std::move(turn), std::move(status));
    enqueue(progress);
    if (progress->running > 0 || progress->queued) continue;
    lock.unlock();
    if (progress->status.ok()) progress->job->finish();
    progress->job.reset();
    --jobs_;
    progress->done.signal(std::move(progress->status));
    lock.lock();
  }
}

}  // namespace opchain::daemon
