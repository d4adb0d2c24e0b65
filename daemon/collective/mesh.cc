#include "daemon/collective/mesh.h"

#include <thread>

#include "core/text.h"

namespace opchain::daemon {
namespace {

constexpr int kTicksPerLiveness = 4;
// Waking up takes two hand-offs, which cost about a quarter of this.
constexpr std::chrono::microseconds kSpin{300};
// A peer that is running answers within this, and a yield would take as long as the rest.
constexpr std::chrono::microseconds kSpinWithoutYield{4};
constexpr std::chrono::milliseconds kLongIdle{5};

}  // namespace

Mesh::Mesh(Loop& loop, wire::Reactor& reactor, std::uint32_t ranks, Ref<Account> account,
           Duration liveness, Listener& listener)
    : loop_(loop),
      reactor_(reactor),
      account_(std::move(account)),
      liveness_(liveness),
      listener_(&listener),
      ends_(ranks) {}

template <class Action>
void Mesh::for_each_open(Action action) {
  for (std::uint32_t rank = 0; rank < ends_.size(); ++rank) {
    End& end = ends_[rank];
    if (end.link != nullptr && end.link->is_open()) action(rank, end);
  }
}

void Mesh::attach(std::uint32_t rank, std::unique_ptr<wire::Pipe> pipe) {
  ends_[rank].link = std::make_unique<RankLink>(rank, std::move(pipe), *account_);
  if (!ticker_.pending()) tick();
  stir();
}

void Mesh::send(std::uint32_t rank, const Frame& frame,
                std::initializer_list<std::string_view> parts) {
  if (link(rank) != nullptr) link(rank)->send(frame, parts);
  stir();
}

void Mesh::send_to_all(const Frame& frame, std::initializer_list<std::string_view> parts) {
  for_each_open([&](std::uint32_t /*rank*/, End& end) { end.link->send(frame, parts); });
  stir();
}

void Mesh::stir() {
  stalled_.reset();
  if (pumping_ != nullptr) return;
  pumping_ = shared_from_this();
  loop_.post([this] { pump(); });
}

void Mesh::pump() {
  const bool moved = move_frames();
  if (!is_busy()) {
    const std::shared_ptr<Mesh> alive = std::move(pumping_);
    idle_since_ = loop_.now();
    return end_if_over();
  }
  if (moved) {
    stalled_.reset();
  } else if (const Time now = loop_.now(); !stalled_) {
    stalled_ = now;
  } else if (now >= *stalled_ + kSpin) {
    return sleep();
  } else if (now >= *stalled_ + kSpinWithoutYield) {
    // The rank that is awaited may need this very core.
    std::this_thread::yield();
  }
  loop_.post([this] { pump(); });
}

bool Mesh::move_frames() {
  bool moved = false;
  const auto flush = [&](std::uint32_t /*rank*/, End& end) {
    // After a failure, what the peer said last is still to be read, and reading finds it too.
    const Result<bool> wrote = end.link->flush();
    moved = moved || (wrote.ok() && *wrote);
  };
  for_each_open(flush);
  for_each_open([&](std::uint32_t rank, End& end) {
    const Result<bool> read = end.link->receive(*this);
    if (!read.ok() || end.has_left) return close(rank, read.status());
    if (*read) end.silent_ticks = 0;
    moved = moved || *read;
  });
  if (listener_ != nullptr && listener_->work()) moved = true;
  if (moved) for_each_open(flush);
  return moved;
}

bool Mesh::is_busy() {
  bool busy = listener_ != nullptr && listener_->busy();
  for_each_open([&](std::uint32_t /*rank*/, End& end) {
    busy = busy || listener_ == nullptr || end.link->has_output() || end.link->holds_storage();
  });
  return busy;
}

void Mesh::sleep() {
  const std::shared_ptr<Mesh> alive = std::move(pumping_);
  for_each_open([&](std::uint32_t rank, End& end) {
    wire::Pipe& pipe = end.link->pipe();
    const short wanted = pipe.arm(true, end.link->has_output());
    if (wanted == 0) return stir();
    const auto events = static_cast<short>(wanted & ~end.watched);
    if (events == 0) return;
    end.watched |= events;
    const auto wake = [mesh = weak_from_this(), rank, events] {
      if (const std::shared_ptr<Mesh> self = mesh.lock()) {
        self->ends_[rank].watched &= ~events;
        self->stir();
      }
    };
    reactor_.when_ready(pipe.descriptor(), events, wire::kForever,
                        [&loop = loop_, wake](bool /*ready*/) { loop.post(wake); });
  });
}

void Mesh::probe() {
  stir();
  // Only this lets a ring notice that its other end has died.
  for_each_open([](std::uint32_t /*rank*/, End& end) { end.link->pipe().arm(false, false); });
  for (int round = 0; round < 64 && move_frames();) ++round;
}

void Mesh::catch_up() {
  const bool is_behind = pumping_ == nullptr && loop_.now() - idle_since_ >= kLongIdle;
  is_behind ? probe() : stir();
}

// Ticks are counted instead of time, so a rank that was itself suspended doesn't blame the others.
void Mesh::tick() {
  ticker_.set(loop_, loop_.now() + liveness_ / kTicksPerLiveness, [this] {
    tick();
    probe();
    for_each_open([&](std::uint32_t rank, End& end) {
      if (++end.silent_ticks > kTicksPerLiveness) {
        const auto time = std::chrono::ceil<std::chrono::milliseconds>(liveness_);
        return close(rank, wire::broken("it has been silent for " + format_duration(time)));
      }
      if (!end.link->has_output()) end.link->send({});
    });
  });
}

void Mesh::close(std::uint32_t rank, const Status& cause) {
  ends_[rank].link->close();
  if (listener_ != nullptr && !ends_[rank].has_left) listener_->lose(rank, cause);
}

void Mesh::leave(std::function<void()> gone) {
  listener_ = nullptr;
  gone_ = std::move(gone);
  send_to_all({.type = Frame::Type::kGoodbye});
}

void Mesh::hang_up() {
  for_each_open([](std::uint32_t /*rank*/, End& end) { end.link->close(); });
  stir();
}

void Mesh::end_if_over() {
  if (gone_) std::exchange(gone_, nullptr)();
}

HeldBytes Mesh::place(std::uint32_t from, const Frame& frame) {
  return listener_ != nullptr ? listener_->place(from, frame) : HeldBytes();
}

void Mesh::take_data(std::uint32_t from, const Frame& frame, Parcel parcel) {
  if (listener_ != nullptr) listener_->take_data(from, frame, std::move(parcel));
}

void Mesh::take(std::uint32_t from, const Frame& frame, std::string_view body) {
  if (frame.type == Frame::Type::kGoodbye) ends_[from].has_left = true;
  if (listener_ != nullptr) listener_->take(from, frame, body);
}

}  // namespace opchain::daemon
