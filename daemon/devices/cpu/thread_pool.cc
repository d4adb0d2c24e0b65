#include "daemon/devices/cpu/thread_pool.h"

#include <pthread.h>

#include <chrono>
#include <utility>

namespace opchain::daemon {
namespace {

// How long a thread that has run out of turns looks for more before it sleeps: after the last job's
// end, and in all.
constexpr std::chrono::microseconds kLinger{50}, kLongestLinger{300};
// Keeps a brief job far below the work at which its count stops growing.
constexpr std::int64_t kMaxSharers = 64;
constexpr std::chrono::milliseconds kLongestJoin{1};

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
  std::atomic<std::size_t> running = 0;
  std::int64_t next_tile = 0;
  // Tiles between steps. They go before new ones, so there are at most as many as threads.
  std::vector<Turn> paused = {};
  Status status = {};
  std::int64_t failed_tile = 0;

  bool has_turn() const { return !paused.empty() || next_tile < job->tiles(); }
};

ThreadPool::ThreadPool(std::size_t threads) : size_(threads) {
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

void ThreadPool::submit(std::shared_ptr<Job> job, const std::atomic<bool>& abandoned, Event& done) {
  ++jobs_;
  auto progress = std::make_shared<Progress>(std::move(job), abandoned, done);
  {
    const std::lock_guard lock(mutex_);
    enqueue(std::move(progress));
    if (lingering_ > 0) return;
  }
  wake_.notify_one();
}

std::optional<Status> ThreadPool::join(std::shared_ptr<Job> job, const std::atomic<bool>& abandoned,
                                       Event& done, const void* source, Buffer& scratch) {
  const auto sharers =
      std::min<std::int64_t>({job->tiles(), static_cast<std::int64_t>(size_), kMaxSharers});
  const bool brief = job->work() <= kSolitaryWork * sharers;
  if (last_source_.exchange(source) != source || jobs_ > 0 || !brief) {
    submit(std::move(job), abandoned, done);
    return std::nullopt;
  }
  ++jobs_;
  // Work is only an estimate, so the pool gets whatever is left at this time.
  const auto end = std::chrono::steady_clock::now() + kLongestJoin;
  const auto progress = std::make_shared<Progress>(std::move(job), abandoned, done);

  std::unique_lock lock(mutex_);
  ++working_;
  // While it counts as running, no other thread ends the job.
  ++progress->running;
  do {
    run_turn(progress, scratch, lock);
  } while (progress->has_turn() && std::chrono::steady_clock::now() < end);
  --working_;
  if (has_vacancy()) {
    wake_.notify_one();
  } else {
    lock.unlock();
    const auto latest = std::chrono::steady_clock::now() + kLongestLinger;
    while (progress->running > 1 && std::chrono::steady_clock::now() < latest) {
      std::this_thread::yield();
    }
    lock.lock();
  }
  if (--progress->running > 0 || progress->queued) return std::nullopt;
  lock.unlock();
  return conclude(*progress);
}

void ThreadPool::enqueue(std::shared_ptr<Progress> progress) {
  if (progress->queued || !progress->has_turn()) return;
  progress->queued = true;
  waiting_.push_back(std::move(progress));
  ++offers_;
}

void ThreadPool::dequeue(Progress& progress) {
  if (!std::exchange(progress.queued, false)) return;
  waiting_.erase(std::ranges::find(waiting_, &progress, &std::shared_ptr<Progress>::get));
}

ThreadPool::Turn ThreadPool::take_turn(Progress& progress) {
  dequeue(progress);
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
    dequeue(progress);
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

void ThreadPool::run_turn(const std::shared_ptr<Progress>& progress, Buffer& scratch,
                          std::unique_lock<std::mutex>& lock) {
  Turn turn = take_turn(*progress);
  enqueue(progress);
  const bool more = has_vacancy() && lingering_ == 0;
  lock.unlock();

  // Each thread wakes the next, so a job of two tiles disturbs only two.
  if (more) wake_.notify_one();
  const bool wanted = !progress->abandoned.load(std::memory_order_relaxed) && !stopping_;
  Status status = wanted ? turn.run(*progress->job, scratch) : unwanted();

  lock.lock();
  end_turn(*progress, std::move(turn), std::move(status));
  enqueue(progress);
}

Status ThreadPool::conclude(Progress& progress) {
  if (progress.status.ok()) progress.job->finish();
  progress.job.reset();
  --jobs_;
  return std::move(progress.status);
}

void ThreadPool::work() {
  Buffer scratch;
  std::unique_lock lock(mutex_);
  for (bool has_worked = false;;) {
    if (std::exchange(has_worked, true) && waiting_.empty()) linger(lock);
    wake_.wait(lock, [this] { return has_vacancy() || stopping_; });
    if (waiting_.empty()) return;
    const std::shared_ptr<Progress> progress = waiting_.front();
    ++working_;
    run_turn(progress, scratch, lock);
    --working_;
    if (progress->running > 0 || progress->queued) continue;
    lock.unlock();
    progress->done.signal(conclude(*progress));
    lock.lock();
  }
}

}  // namespace opchain::daemon
