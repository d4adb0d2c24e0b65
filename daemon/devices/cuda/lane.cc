#include "daemon/devices/cuda/lane.h"

#include <algorithm>

#include "core/limits.h"
#include "daemon/devices/cuda/lanes.h"

namespace opchain::daemon::cuda {

Lane::~Lane() {
  for (const Mark& mark : marks_) lanes_.give_back(mark.event);
  close();
}

Status Lane::open() {
  if (stream_ != nullptr) return {};
  // The driver clamps a priority to its range, in which less is more urgent.
  const int priority = urgent_ ? -1 : 0;
  return lanes_.context().check(
      lanes_.driver().cuStreamCreateWithPriority(&stream_, CU_STREAM_NON_BLOCKING, priority),
      "cuStreamCreateWithPriority");
}

void Lane::close() {
  if (stream_ != nullptr) lanes_.driver().cuStreamDestroy(std::exchange(stream_, nullptr));
  followed_ = {};
}

void Lane::insist(const Status& status) {
  if (!status.ok()) static_cast<void>(lanes_.context().lose(status.message()));
}

// The launches that are held back will wait too. That can't deadlock, as the event is on its way.
void Lane::follow(Point point) {
  if (point.lane == this || point.passed()) return;
  std::uint64_t& followed = followed_[point.lane];
  if (followed >= point.tick) return;
  if (const Mark* const mark = point.lane->covering(point.tick)) {
    insist(lanes_.context().check(lanes_.driver().cuStreamWaitEvent(stream_, mark->event, 0),
                                  "cuStreamWaitEvent"));
    followed = mark->tick;
  }
}

Status Lane::launch(std::span<Launch> launches, std::uint64_t ticks, bool hold) {
  // What wants an earlier result then doesn't have to wait for this one.
  if (ticks >= kTicksPerMark) covering(issued_);
  if (!hold || held_.size() + launches.size() > Limits::kMaxGraphLaunches) flush();
  hold = hold && ticks < kTicksPerMark;

  Status status;
  for (Launch& launch : launches) {
    if (launch.function.module != nullptr) keep(launch.function.module);
    if (hold) {
      held_.push_back(std::move(launch));
    } else if (status.ok()) {
      status = launch.issue(lanes_.context(), stream_);
    }
  }
  advance(ticks);
  return status;
}

void Lane::flush() {
  if (held_.empty()) return;
  insist(lanes_.replayer().issue(held_, stream_));
  held_.clear();
  if (unmarked() >= kTicksPerMark) covering(issued_);
}

CUstream Lane::stream() {
  flush();
  return stream_;
}

void Lane::advance(std::uint64_t ticks) {
  if (idle() && ticks > 0) lanes_.note_busy(*this);
  issued_ += ticks;
  if (held_.empty() && unmarked() >= kTicksPerMark) covering(issued_);
}

void Lane::note_free() {
  advance(1);
  last_free_ = issued_;
}

void Lane::keep(std::shared_ptr<const void> used) {
  if (kept_.empty() || kept_.back() != used) kept_.push_back(std::move(used));
}

std::byte* Lane::scratch(std::size_t bytes) {
  if (bytes > scratch_bytes_) {
    trim_scratch(0);
    scratch_ = lanes_.allocate(bytes, *this);
    scratch_bytes_ = scratch_ == nullptr ? 0 : bytes;
  }
  return scratch_;
}

void Lane::trim_scratch(std::size_t keep_bytes) {
  if (scratch_bytes_ <= keep_bytes) return;
  lanes_.free(std::exchange(scratch_, nullptr), *this);
  scratch_bytes_ = 0;
}

// Where a sequence is cut must not depend on timing, or it would never become hot.
void Lane::mark_tail() {
  if (held_.empty()) covering(issued_);
}

const Lane::Mark* Lane::covering(std::uint64_t tick) {
  if (tick <= finished_ || !lanes_.context().health().ok()) return nullptr;
  if (marks_.empty() || marks_.back().tick < tick) flush();
  const auto found = std::ranges::lower_bound(marks_, tick, {}, &Mark::tick);
  if (found != marks_.end()) return &*found;

  const Result<CUevent> event = lanes_.take_event();
  insist(event.status());
  if (!event.ok()) return nullptr;
  insist(lanes_.context().check(lanes_.driver().cuEventRecord(*event, stream_), "cuEventRecord"));
  return &marks_.emplace_back(Mark{issued_, *event, std::exchange(kept_, {})});
}

void Lane::poll() {
  while (!marks_.empty()) {
    const CUresult result = lanes_.driver().cuEventQuery(marks_.front().event);
    if (result == CUDA_ERROR_NOT_READY) return;
    insist(lanes_.context().check(result, "cuEventQuery"));
    if (result != CUDA_SUCCESS) return;
    // This returns at once. The pool may not give back what it hasn't seen the host wait for.
    if (finished_ < last_free_) lanes_.driver().cuEventSynchronize(marks_.front().event);
    finished_ = marks_.front().tick;
    lanes_.give_back(marks_.front().event);
    marks_.pop_front();
  }
}

}  // namespace opchain::daemon::cuda
