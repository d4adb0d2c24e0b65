// A CUDA stream, with a clock that tells how far it has got. All of it needs Lanes::lock().
#pragma once

#include <absl/container/inlined_vector.h>

#include <deque>

#include "daemon/devices/cuda/launches.h"

namespace opchain::daemon::cuda {

class Lane;
class Lanes;

// The end of some work on a lane. The default is long past.
struct Point {
  Lane* lane = nullptr;
  std::uint64_t tick = 0;

  bool passed() const;
};
using Points = absl::InlinedVector<Point, 2>;

// A tick is one launch, or a few microseconds of a longer one. An event is recorded only every so
// many, or when someone needs it: one for each small op would cost a third as much as the op.
//
// A failure to record or to wait for one leaves the order of the GPU's work unknown, and a failure
// of a launch that was put off leaves an op that has ended undone. Both lose the device.
class Lane {
 public:
  static constexpr std::uint64_t kTicksPerMark = 64;

  Lane(Lanes& lanes, bool urgent) : lanes_(lanes), urgent_(urgent) {}
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane();

  // It has a CUDA stream only between these two. Its clock runs on, as points may outlast that.
  Status open();
  void close();
  bool urgent() const { return urgent_; }

  Point now() { return {this, issued_}; }
  std::uint64_t finished() const { return finished_; }
  bool idle() const { return finished_ == issued_; }

  // Its later work waits for that, on the GPU.
  void follow(Point point);

  // `ticks` is at least their number. With `hold`, they may wait for flush(), and become a graph.
  Status launch(std::span<Launch> launches, std::uint64_t ticks, bool hold);
  void flush();
  // For any other work, which advance() must follow.
  CUstream stream();
  void advance(std::uint64_t ticks);
  // The same, for a free.
  void note_free();
  // Holds it until all work so far has run.
  void keep(std::shared_ptr<const void> used);

  // For the next job alone, which trim_scratch() follows. Null if the GPU has no room.
  std::byte* scratch(std::size_t bytes);
  void trim_scratch(std::size_t keep_bytes);

  // Sees to it that poll() will notice that tick passing.
  void mark(std::uint64_t tick) { covering(tick); }
  void mark_tail();
  // Moves finished() on.
  void poll();

 private:
  using Kept = std::vector<std::shared_ptr<const void>>;
  struct Mark {
    std::uint64_t tick;
    CUevent event;
    Kept kept;
  };

  // The first mark at or after a tick, made now if there is none. Null if the device is lost.
  const Mark* covering(std::uint64_t tick);
  std::uint64_t unmarked() const {
    return issued_ - (marks_.empty() ? finished_ : marks_.back().tick);
  }
  void insist(const Status& status);

  Lanes& lanes_;
  const bool urgent_;
  CUstream stream_ = nullptr;

  std::uint64_t issued_ = 0;
  std::uint64_t finished_ = 0;
  std::uint64_t last_free_ = 0;
  std::deque<Mark> marks_;
  Kept kept_;  // For the next mark.
  std::vector<Launch> held_;
  // How far it has waited for each other lane.
  absl::flat_hash_map<const Lane*, std::uint64_t> followed_;

  std::byte* scratch_ = nullptr;
  std::size_t scratch_bytes_ = 0;
};

inline bool Point::passed() const { return lane == nullptr || tick <= lane->finished(); }

}  // namespace opchain::daemon::cuda
