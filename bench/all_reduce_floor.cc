// The floor of an all-reduce on one host: two processes add straight from each other's memory.
#include <fmt/core.h>
#include <sched.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <memory>

#include "bench/child.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/all_reduce_floor.cc"
#include <hwy/foreach_target.h>
// After the above.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace opchain::bench::HWY_NAMESPACE {

// Into `out`, and into `copy` if there is one.
void add(const float* a, const float* b, float* out, float* copy, std::size_t count, bool stream) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<float> tag;
  for (std::size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto sum = hn::Add(hn::Load(tag, a + i), hn::Load(tag, b + i));
    if (stream) {
      hn::Stream(sum, tag, out + i);
      if (copy != nullptr) hn::Stream(sum, tag, copy + i);
    } else {
      hn::Store(sum, tag, out + i);
      if (copy != nullptr) hn::Store(sum, tag, copy + i);
    }
  }
  if (stream) hwy::FlushStream();
}

}  // namespace opchain::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opchain::bench {
namespace {

HWY_EXPORT(add);

constexpr std::size_t kMostElements = 64 * kMiB / sizeof(float);
// Smaller results are better left in the cache.
constexpr std::int64_t kStreamFromBytes = 8 * kMiB;

struct Side {
  alignas(128) std::atomic<std::uint64_t> arrivals;
  alignas(128) std::array<float, kMostElements> input;
  alignas(128) std::array<float, kMostElements> output;
};

struct Burst {
  int steps;
  std::int64_t bytes;
  // Each rank adds half and writes both outputs, instead of adding all for itself.
  bool halves;
};

struct Shared {
  std::array<Side, 2> sides;
  Burst burst;
};

// Two ranks that spin on one core would take a time slice for each meeting.
void take_a_core(int rank) {
  cpu_set_t cores;
  require(::sched_getaffinity(0, sizeof cores, &cores) == 0, "no cores");
  for (int core = 0, seen = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores) && seen++ != rank) CPU_CLR(core, &cores);
  }
  if (CPU_COUNT(&cores) == 1) ::sched_setaffinity(0, sizeof cores, &cores);
}

void meet(Side& own, const Side& other) {
  const std::uint64_t count = own.arrivals.load(std::memory_order_relaxed) + 1;
  own.arrivals.store(count, std::memory_order_release);
  while (other.arrivals.load(std::memory_order_acquire) < count) hwy::Pause();
}

void run_burst(Shared& shared, int rank) {
  Side &own = shared.sides[rank], &other = shared.sides[1 - rank];
  meet(own, other);
  const auto [steps, bytes, halves] = shared.burst;
  const std::size_t count = bytes / sizeof(float) / (halves ? 2 : 1);
  const std::size_t first = halves ? rank * count : 0;
  // The ranks meet when their inputs are ready, and again when those may be overwritten.
  for (int step = 0; step < steps; ++step) {
    meet(own, other);
    HWY_DYNAMIC_DISPATCH(add)(&own.input[first], &other.input[first], &own.output[first],
                              halves ? &other.output[first] : nullptr, count,
                              bytes >= kStreamFromBytes);
    meet(own, other);
  }
}

std::vector<double> measure(Shared& shared, std::int64_t bytes, bool halves) {
  for (Side& side : shared.sides) side.output.fill(0);
  auto samples = time_bursts([&](int steps) {
    shared.burst = {steps, bytes, halves};
    run_burst(shared, 0);
  });
  for (const Side& side : shared.sides) {
    for (std::size_t i = 0; i < bytes / sizeof(float); ++i) {
      require(side.output[i] == static_cast<float>((i % 251 * 2) + 1), "the floor's sum");
    }
  }
  return samples;
}

}  // namespace

Samples all_reduce_floor() {
  void* const memory =
      ::mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "no shared memory");
  ::madvise(memory, sizeof(Shared), MADV_HUGEPAGE);
  const auto unmap = [](Shared* shared) { ::munmap(shared, sizeof(Shared)); };
  const std::unique_ptr<Shared, decltype(unmap)> shared(new (memory) Shared);
  for (std::size_t rank = 0; rank < 2; ++rank) {
    for (std::size_t i = 0; i < kMostElements; ++i) {
      shared->sides[rank].input[i] = static_cast<float>((i % 251) + rank);
    }
  }
  const Child child([&] {
    take_a_core(1);
    for (;;) run_burst(*shared, 1);
  });
  take_a_core(0);

  Samples samples;
  for (const std::int64_t bytes : kAllReduceBytes) {
    samples[fmt::format("floor {}/whole", bytes)] = measure(*shared, bytes, false);
    samples[fmt::format("floor {}/halves", bytes)] = measure(*shared, bytes, true);
  }
  return samples;
}

}  // namespace opchain::bench
#endif
