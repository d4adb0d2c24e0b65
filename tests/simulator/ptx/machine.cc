// Runs a grid: the order of its blocks and threads, and their frames.
#include "machine.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>

#include "module.h"

namespace opchain::simulator {
namespace {

constexpr auto kPoisonByte = static_cast<std::byte>(kPoison & 0xff);

std::array<uint64_t, 3> coordinates(uint64_t index, Dimensions extent) {
  return {index % extent.x, index / extent.x % extent.y, index / extent.x / extent.y};
}

std::string triple(const uint64_t* slots) {
  return std::to_string(slots[0]) + "," + std::to_string(slots[1]) + "," + std::to_string(slots[2]);
}

class Scheduler {
 public:
  Scheduler(Machine& machine, Dimensions grid, Dimensions block, uint32_t seed)
      : machine_(machine),
        grid_(grid),
        block_(block),
        random_(seed),
        threads_(size_t{block.x} * block.y * block.z),
        warps_((threads_.size() + kWarpSize - 1) / kWarpSize) {
    for (size_t i = 0; i < threads_.size(); ++i) {
      threads_[i].machine = &machine;
      thread_indices_.push_back(coordinates(i, block));
    }
    std::iota(warps_.begin(), warps_.end(), 0);
  }

  void run_grid() {
    const uint64_t blocks = uint64_t{grid_.x} * grid_.y * grid_.z;
    if (blocks == 0) return;
    // Steps of a length that shares no factor with their number reach every block once.
    uint64_t step = random_() % blocks;
    while (std::gcd(step, blocks) != 1) ++step;
    uint64_t index = random_() % blocks;
    for (uint64_t done = 0; done < blocks; ++done, index = (index + step) % blocks) {
      block_index_ = coordinates(index, grid_);
      run_block();
    }
  }

 private:
  void run_block() {
    std::ranges::fill(machine_.shared, kPoisonByte);
    for (Thread& thread : threads_) thread.state = Thread::State::kNew;
    living_ = threads_.size();
    do {
      std::shuffle(warps_.begin(), warps_.end(), random_);
      for (const size_t warp : warps_) run_warp(warp * kWarpSize);
    } while (living_ > 0 && release_block(threads_));

    for (const Thread& thread : threads_) {
      if (thread.state != Thread::State::kEnded) {
        thread.fail(Trap::Kind::kDeadlockedBarrier, thread.at, "a wait that cannot end");
      }
    }
  }

  void run_warp(size_t first) {
    const size_t lanes = std::min<size_t>(kWarpSize, threads_.size() - first);
    bool waiting = false;
    do {
      waiting = false;
      const size_t scramble = random_() % kWarpSize;
      for (size_t turn = 0; turn < kWarpSize; ++turn) {
        const size_t lane = turn ^ scramble;
        if (lane >= lanes) continue;
        Thread& thread = threads_[first + lane];
        if (thread.state == Thread::State::kNew) start(thread, first + lane);
        if (thread.state == Thread::State::kReady) resume(thread);
        waiting |= thread.state == Thread::State::kAwaitsWarp;
      }
    } while (waiting && release_warp(std::span(threads_).subspan(first, lanes)));
  }

  // A frame passes from a thread that has ended to the next that starts, with whatever its
  // registers hold. So a kernel without barriers needs just one, which stays in the cache.
  void start(Thread& thread, size_t index) {
    if (idle_frames_.empty()) add_frame();
    thread.frame = idle_frames_.back();
    idle_frames_.pop_back();
    const Code& code = machine_.code;
    thread.local = reinterpret_cast<std::byte*>(thread.frame + code.frame.size());
    std::fill_n(thread.local, code.local_bytes, kPoisonByte);
    for (size_t axis = 0; axis < 3; ++axis) {
      thread.frame[kThreadIndex + axis] = thread_indices_[index][axis];
      thread.frame[kBlockIndex + axis] = block_index_[axis];
    }
    thread.frame[kLane] = index % kWarpSize;
    thread.frame[kWarp] = index / kWarpSize;
    for (const Slot slot : code.return_addresses) thread.frame[slot] = 0;
    thread.at = code.instructions.data();
    thread.state = Thread::State::kReady;
  }

  void resume(Thread& thread) {
    uint64_t* const frame = thread.frame;
    const Instruction* next = thread.at;
    while (next != nullptr) next = next->handler(next, frame, thread);
    if (thread.state == Thread::State::kEnded) {
      idle_frames_.push_back(frame);
      --living_;
    }
  }

  // The thread's local memory follows its slots.
  void add_frame() {
    const Code& code = machine_.code;
    const size_t slots = code.frame.size() + (code.local_bytes + 7) / 8;
    uint64_t* frame = frames_.emplace_back(std::make_unique_for_overwrite<uint64_t[]>(slots)).get();
    std::ranges::copy(code.frame, frame);
    std::ranges::copy(std::array{block_.x, block_.y, block_.z}, frame + kBlockExtent);
    std::ranges::copy(std::array{grid_.x, grid_.y, grid_.z}, frame + kGridExtent);
    idle_frames_.push_back(frame);
  }

  Machine& machine_;
  Dimensions grid_;
  Dimensions block_;
  std::minstd_rand random_;
  std::vector<Thread> threads_;
  std::vector<size_t> warps_;
  std::vector<std::array<uint64_t, 3>> thread_indices_;
  std::array<uint64_t, 3> block_index_{};
  size_t living_ = 0;
  std::vector<std::unique_ptr<uint64_t[]>> frames_;
  std::vector<uint64_t*> idle_frames_;
};

void report_footprints(const Machine& machine) {
  for (const Footprint& footprint : machine.footprints) {
    if (footprint.first < footprint.end) {
      machine.memory.touched(footprint.region.base, footprint.first, footprint.end,
                             footprint.write);
    }
  }
}

}  // namespace

void Thread::fail(Trap::Kind kind, const Instruction* where, const std::string& what) const {
  const Code& code = machine->code;
  throw Trap(kind, std::string(machine->kernel.function.name) + ": " + what + " at `" +
                       std::string(code.statements[where - code.instructions.data()]) +
                       "` in thread " + triple(frame + kThreadIndex) + " of block " +
                       triple(frame + kBlockIndex));
}

void run(const Kernel& kernel, Dimensions grid, Dimensions block,
         std::span<const std::byte> parameter, GlobalMemory& memory, size_t dynamic_shared_bytes) {
  const Code& code = kernel.code();
  Machine machine{.kernel = kernel,
                  .code = code,
                  .memory = memory,
                  .parameter = {parameter.begin(), parameter.end()},
                  .shared = std::vector<std::byte>(code.shared_bytes + dynamic_shared_bytes),
                  .footprints = std::deque<Footprint>(1),
                  .recent = {}};
  // That first footprint is empty, so every access misses it.
  machine.recent.assign(code.accesses, &machine.footprints.front());

  // The seed is the launch's number, so a program that launches from one thread replays exactly.
  static std::atomic<uint32_t> launches = 0;
  try {
    Scheduler(machine, grid, block, ++launches * 0x9e37'79b9U).run_grid();
  } catch (const Trap&) {
    report_footprints(machine);
    throw;
  }
  report_footprints(machine);
}

}  // namespace opchain::simulator
