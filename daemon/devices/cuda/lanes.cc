#include "daemon/devices/cuda/lanes.h"

#include <algorithm>

#include "core/limits.h"

namespace opchain::daemon::cuda {
namespace {

using namespace std::chrono_literals;

// A sleep takes 60 us more than was asked, which is several times a small op and its fetch.
constexpr auto kSpin = 200us;
constexpr auto kPollForWaits = 20us;
constexpr auto kPoll = 500us;
constexpr auto kIdle = 3s;
constexpr auto kFarewell = 500ms;

}  // namespace

Lanes::Lanes(Context& context, std::function<void()> when_idle)
    : context_(context), when_idle_(std::move(when_idle)) {}

Lanes::~Lanes() {
  if (thread_.joinable()) {
    std::unique_lock held = lock();
    for (Lane& lane : all_) lane.trim_scratch(0);
    stopping_ = true;
    changed_.notify_all();
    if (!changed_.wait_for(held, kFarewell, [this] { return quiet(); })) {
      static_cast<void>(context_.lose("the worker is exiting"));
    }
    held.unlock();
    thread_.join();
  }
  all_.clear();
  for (CUevent event : events_) driver().cuEventDestroy(event);
  if (pool_ != nullptr && context_.health().ok()) driver().cuMemPoolDestroy(pool_);
}

Status Lanes::open(std::span<const Properties> peers) {
  if (thread_.joinable()) return {};
  const std::unique_lock held = lock();
  const Properties& own = context_.properties();
  if (pool_ == nullptr) {
    CUmemPoolProps properties = {};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = own.ordinal;
    OPCHAIN_RETURN_IF_FAILED(
        context_.check(driver().cuMemPoolCreate(&pool_, &properties), "cuMemPoolCreate"));
  }
  // It shrinks when the GPU is idle, and not whenever some library synchronises.
  cuuint64_t threshold = UINT64_MAX;
  OPCHAIN_RETURN_IF_FAILED(context_.check(
      driver().cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold),
      "cuMemPoolSetAttribute"));
  for (const Properties& peer : peers) {
    int reaches = 0;
    if (peer.ordinal != own.ordinal) {
      driver().cuDeviceCanAccessPeer(&reaches, peer.device, own.device);
    }
    // Without this a peer copy still works, by way of the host.
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, peer.ordinal},
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (reaches != 0) driver().cuMemPoolSetAccess(pool_, &access, 1);
  }
  const Result<Lane*> lane = take(true);
  if (!lane.ok()) return lane.status();
  allocating_ = *lane;
  thread_ = std::thread([this] { watch(); });
  return {};
}

std::unique_lock<std::mutex> Lanes::lock() {
  context_.enter();
  return std::unique_lock(mutex_);
}

Result<Lane*> Lanes::take(bool urgent) {
  const auto found = std::find_if(spare_.rbegin(), spare_.rend(),
                                  [&](const Lane* lane) { return lane->urgent() == urgent; });
  Lane* const lane = found == spare_.rend() ? &all_.emplace_back(*this, urgent) : *found;
  if (found != spare_.rend()) spare_.erase(std::next(found).base());
  const Status status = lane->open();
  if (status.ok()) return lane;
  spare_.push_back(lane);
  return status;
}

void Lanes::give_back(Lane& lane) {
  lane.flush();
  lane.trim_scratch(0);
  if (!lane.idle()) return leaving_.push_back(&lane);
  spare_.push_back(&lane);
  if (spare_.size() > Limits::kMaxIdleCudaStreams) {
    spare_[spare_.size() - Limits::kMaxIdleCudaStreams - 1]->close();
  }
}

void Lanes::await(Wait wait) {
  for (const Point& point : wait.points) {
    if (!point.passed()) point.lane->mark(point.tick);
  }
  if (wait.pressing) spin_until_ = Clock::now() + kSpin;
  waits_.push_back(std::move(wait));
  changed_.notify_all();
}

std::byte* Lanes::allocate(std::size_t bytes, Lane& lane) {
  CUdeviceptr data = 0;
  const CUresult result = driver().cuMemAllocFromPoolAsync(&data, bytes, pool_, lane.stream());
  if (!context_.check(result, "cuMemAllocFromPoolAsync").ok()) return nullptr;
  lane.advance(1);
  return pointer(data);
}

void Lanes::free(std::byte* data, Lane& lane) {
  if (!context_.health().ok()) return;
  static_cast<void>(
      context_.check(driver().cuMemFreeAsync(address(data), lane.stream()), "cuMemFreeAsync"));
  lane.note_free();
}

Result<CUevent> Lanes::take_event() {
  CUevent event = nullptr;
  if (events_.empty()) {
    OPCHAIN_RETURN_IF_FAILED(
        context_.check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate"));
  } else {
    event = events_.back();
    events_.pop_back();
  }
  return event;
}

void Lanes::note_busy(Lane& lane) {
  if (quiet()) changed_.notify_all();
  busy_.push_back(&lane);
  untidy_ = true;
}

void Lanes::watch() {
  std::unique_lock held = lock();
  Clock::time_point next_tails;
  while (!stopping_ || !quiet()) {
    if (quiet()) {
      rest(held);
      continue;
    }
    const Clock::time_point now = Clock::now();
    const bool marks_tails = now >= next_tails;
    if (marks_tails) next_tails = now + kPoll;
    poll(marks_tails);
    end_waits(held);

    if (!waits_.empty() && now < spin_until_) {
      held.unlock();
      std::this_thread::yield();
      held.lock();
    } else if (!quiet()) {
      changed_.wait_for(held, waits_.empty() ? kPoll : kPollForWaits);
    }
  }
  changed_.notify_all();
}

void Lanes::poll(bool marks_tails) {
  for (Lane* const lane : busy_) {
    if (marks_tails) lane->mark_tail();
    lane->poll();
  }
  const bool is_lost = !context_.health().ok();
  std::erase_if(busy_, [&](const Lane* lane) { return lane->idle() || is_lost; });
  for (Lane* const lane : std::exchange(leaving_, {})) give_back(*lane);
}

void Lanes::end_waits(std::unique_lock<std::mutex>& lock) {
  std::vector<std::pair<std::function<void(Status)>, Status>> ended;
  const Status health = context_.health();
  for (auto wait = waits_.begin(); wait != waits_.end();) {
    Status status = health;
    if (status.ok() && !std::ranges::all_of(wait->points, &Point::passed)) {
      if (wait->abandoned == nullptr || !*wait->abandoned) {
        ++wait;
        continue;
      }
      status = failure(ErrorCode::kCancelled, "nobody wants it any more");
    }
    ended.emplace_back(std::move(wait->done), std::move(status));
    wait = waits_.erase(wait);
  }
  if (ended.empty()) return;
  lock.unlock();
  for (auto& [done, status] : ended) done(std::move(status));
  ended.clear();
  lock.lock();
}

// Until there is work. Giving scratch memory back is work too, after which the pool can shrink.
void Lanes::rest(std::unique_lock<std::mutex>& lock) {
  const auto woken = [this] { return stopping_ || !quiet(); };
  if (!std::exchange(untidy_, false)) return changed_.wait(lock, woken);
  if (changed_.wait_for(lock, kIdle, woken) || !context_.health().ok()) return;
  for (Lane& lane : all_) lane.trim_scratch(0);
  lock.unlock();
  driver().cuMemPoolTrimTo(pool_, 0);
  when_idle_();
  lock.lock();
}

}  // namespace opchain::daemon::cuda
