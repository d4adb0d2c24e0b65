// A loop, a copier and a wire that do nothing until a test steps them.
#pragma once

#include <algorithm>
#include <catch2/catch.hpp>
#include <deque>
#include <list>
#include <optional>
#include <random>
#include <set>
#include <vector>

#include "daemon/transfer/staging.h"

namespace opchain::testing {

using namespace daemon;

using Bytes = std::vector<std::byte>;

inline constexpr std::size_t kSlotBytes = 16;
inline constexpr std::int64_t kPerSlot = kSlotBytes / sizeof(std::int32_t);

// Something that moves only when the test steps it.
class Manual {
 public:
  virtual bool ready() const = 0;
  virtual void step() = 0;

 protected:
  ~Manual() = default;
};

// The slots that a copy or a call on a wire is using.
class BusySlots {
 public:
  void take(const std::byte* slot) {
    if (!slots_.insert(slot).second) FAIL("a slot was reused while it was busy");
  }
  void give(const std::byte* slot) { slots_.erase(slot); }
  std::size_t size() const { return slots_.size(); }

 private:
  std::set<const std::byte*> slots_;
};

class ManualLoop final : public Loop, public Manual {
 public:
  void post(Task task) override { tasks_.push_back(std::move(task)); }
  Time now() const override { return {}; }
  TimerId call_at(Time, std::function<void()>) override { throw std::logic_error("no timers"); }
  void cancel(TimerId) override {}

  bool ready() const override { return !tasks_.empty(); }
  void step() override {
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    running = true;
    task();
    running = false;
  }

  bool running = false;

 private:
  std::deque<Task> tasks_;
};

// Touches memory only as a copy ends.
class ManualCopier final : public Copier, public Manual {
 public:
  explicit ManualCopier(BusySlots& busy) : busy_(busy) {}

  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) override {
    ++allocations;
    if (refuses) return nullptr;
    return {new std::byte[bytes], std::default_delete<std::byte[]>()};
  }
  void to_host(const TensorView& source, std::int64_t first, std::int64_t count, std::byte* pinned,
               Event& done) override {
    add({pinned, source.data, done, [=, &source] { copy_elements(source, first, count, pinned); }});
  }
  void to_device(std::span<const std::byte> pinned, std::byte* destination, Event& done) override {
    add({pinned.data(), destination, done, [=] { std::ranges::copy(pinned, destination); }});
  }

  bool ready() const override { return !paused && !copies_.empty(); }
  void step() override {
    const Copy copy = copies_.front();
    copies_.pop_front();
    busy_.give(copy.slot);
    if (ended_++ == failing_copy) return copy.done.signal(failure(ErrorCode::kFailed, "bad copy"));
    copy.run();
    copy.done.signal({});
  }

  bool uses(const Bytes& memory) const {
    return std::ranges::any_of(copies_, [&](const Copy& copy) {
      return !std::less()(copy.device, memory.data()) &&
             std::less()(copy.device, memory.data() + memory.size());
    });
  }

  bool paused = false;
  bool refuses = false;
  int failing_copy = -1;
  int allocations = 0;
  // The device address of each copy so far.
  std::vector<const std::byte*> history;

 private:
  struct Copy {
    const std::byte* slot;
    const std::byte* device;
    Event& done;
    std::function<void()> run;
  };

  void add(Copy copy) {
    busy_.take(copy.slot);
    history.push_back(copy.device);
    copies_.push_back(std::move(copy));
  }

  BusySlots& busy_;
  std::deque<Copy> copies_;
  int ended_ = 0;
};

// It buffers less than a slot, so a write ends only if the other end reads.
struct Pipe {
  static constexpr std::size_t kCapacity = 7;

  std::deque<std::byte> bytes;
  bool severed = false;
};

class ManualWire final : public Wire, public Manual {
 public:
  ManualWire(Pipe& pipe, BusySlots& busy) : pipe_(pipe), busy_(busy) {}

  void write(std::span<const std::byte> bytes, Done done) override {
    begin(bytes.data(), std::move(done));
    unwritten_ = bytes;
  }
  void read(std::span<std::byte> bytes, Done done) override {
    begin(bytes.data(), std::move(done));
    unread_ = bytes;
  }
  void await_sender(Done done) override { begin(nullptr, std::move(done)); }
  void sever() override { pipe_.severed = true; }

  bool ready() const override {
    if (!in_call()) return false;
    if (pipe_.severed) return true;
    if (stalled) return false;
    return unwritten_.empty() ? !pipe_.bytes.empty() : pipe_.bytes.size() < Pipe::kCapacity;
  }
  void step() override {
    if (pipe_.severed) return end(failure(ErrorCode::kWorkerLost, "severed"));
    while (!unwritten_.empty() && pipe_.bytes.size() < Pipe::kCapacity) {
      pipe_.bytes.push_back(unwritten_.front());
      unwritten_ = unwritten_.subspan(1);
    }
    while (!unread_.empty() && !pipe_.bytes.empty()) {
      unread_.front() = pipe_.bytes.front();
      pipe_.bytes.pop_front();
      unread_ = unread_.subspan(1);
    }
    if (unwritten_.empty() && unread_.empty()) end({});
  }

  bool in_call() const { return done_ != nullptr; }

  bool stalled = false;
  int calls = 0;

 private:
  void begin(const std::byte* slot, Done done) {
    if (in_call()) FAIL("two calls on a wire at once");
    if (slot != nullptr) busy_.take(slot);
    slot_ = slot;
    done_ = std::move(done);
    ++calls;
  }
  void end(Status status) {
    busy_.give(std::exchange(slot_, nullptr));
    unwritten_ = {};
    unread_ = {};
    std::exchange(done_, nullptr)(std::move(status));
  }

  Pipe& pipe_;
  BusySlots& busy_;
  const std::byte* slot_ = nullptr;
  std::span<const std::byte> unwritten_;
  std::span<std::byte> unread_;
  Done done_;
};

}  // namespace opchain::testing
