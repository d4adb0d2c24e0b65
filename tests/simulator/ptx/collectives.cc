// The instructions at which the threads of a warp or of a block meet.
#include <algorithm>
#include <utility>

#include "decoder.h"
#include "machine.h"

namespace opchain::simulator {
namespace {

enum class Collective : uint8_t {
  kSync,
  kActiveMask,
  kShuffleUp,
  kShuffleDown,
  kShuffleButterfly,
  kShuffleIndex,
  kAll,
  kAny,
  kUniform,
  kBallot,
  kCount,
  kMatchAny,
  kMatchAll,
  kAdd,
  kAnd,
  kOr,
  kXor,
  kMin,
  kMax,
  kSignedMin,
  kSignedMax,
};

// The positions of a collective's slots.
constexpr size_t kResult = 0;
constexpr size_t kPredicate = 1;
constexpr size_t kValue = 2;
// A mask of lanes, or the number of a barrier.
constexpr size_t kGroup = 3;
constexpr size_t kSourceLane = 4;
constexpr size_t kSegment = 5;
// Of a barrier, where 0 stands for the whole block.
constexpr size_t kThreadCount = 4;

template <Thread::State State>
const Instruction* wait(const Instruction* self, uint64_t* /*frame*/, Thread& thread) {
  thread.at = self;
  thread.state = State;
  return nullptr;
}

Collective collective(const Thread& thread) { return static_cast<Collective>(thread.at->tag); }
uint32_t word(const Thread& thread, size_t position) {
  return static_cast<uint32_t>(thread.operand(position));
}

void proceed(Thread& thread, uint64_t result, bool predicate) {
  thread.operand(kResult) = result;
  thread.operand(kPredicate) = predicate;
  thread.state = Thread::State::kReady;
  ++thread.at;
}

template <class F>
void for_lanes(uint32_t mask, F visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

using Values = std::array<uint64_t, kWarpSize>;

void shuffle(Thread& thread, int lane, const Values& values) {
  const auto b = static_cast<int>(word(thread, kSourceLane) & 31);
  const auto segment = static_cast<int>(word(thread, kSegment) >> 8 & 31);
  const int bound = (lane & segment) | (static_cast<int>(word(thread, kSegment) & 31) & ~segment);
  const Collective kind = collective(thread);
  int source = (lane & segment) | (b & ~segment);
  if (kind == Collective::kShuffleUp) source = lane - b;
  if (kind == Collective::kShuffleDown) source = lane + b;
  if (kind == Collective::kShuffleButterfly) source = lane ^ b;
  const bool valid = kind == Collective::kShuffleUp ? source >= bound : source <= bound;
  proceed(thread, values[valid ? source : lane], valid);
}

uint32_t combine(Collective kind, uint32_t a, uint32_t b) {
  switch (kind) {
    case Collective::kAnd:
      return a & b;
    case Collective::kOr:
      return a | b;
    case Collective::kXor:
      return a ^ b;
    case Collective::kMin:
      return std::min(a, b);
    case Collective::kMax:
      return std::max(a, b);
    case Collective::kSignedMin:
      return std::min(static_cast<int32_t>(a), static_cast<int32_t>(b));
    case Collective::kSignedMax:
      return std::max(static_cast<int32_t>(a), static_cast<int32_t>(b));
    default:
      return a + b;
  }
}

// The result of a collective that gives all its lanes the same one.
uint32_t common_result(Collective kind, uint32_t lanes, const Values& values) {
  uint32_t ballot = 0;
  for_lanes(lanes, [&](int lane) { ballot |= static_cast<uint32_t>(values[lane] != 0) << lane; });
  if (kind == Collective::kSync || kind == Collective::kActiveMask) return lanes;
  if (kind == Collective::kAll) return ballot == lanes;
  if (kind == Collective::kAny) return ballot != 0;
  if (kind == Collective::kUniform) return ballot == 0 || ballot == lanes;
  if (kind == Collective::kBallot) return ballot;
  auto total = static_cast<uint32_t>(values[std::countr_zero(lanes)]);
  for_lanes(lanes & (lanes - 1), [&](int lane) { total = combine(kind, total, values[lane]); });
  return total;
}

void complete(std::span<Thread> warp, uint32_t lanes) {
  const Collective kind = collective(warp[std::countr_zero(lanes)]);
  Values values;
  values.fill(kPoison);
  for_lanes(lanes, [&](int lane) { values[lane] = warp[lane].operand(kValue); });
  if (kind >= Collective::kShuffleUp && kind <= Collective::kShuffleIndex) {
    for_lanes(lanes, [&](int lane) { shuffle(warp[lane], lane, values); });
  } else if (kind == Collective::kMatchAny || kind == Collective::kMatchAll) {
    for_lanes(lanes, [&](int lane) {
      uint32_t same = 0;
      for_lanes(lanes, [&](int other) { same |= values[other] == values[lane] ? 1U << other : 0; });
      proceed(warp[lane], kind == Collective::kMatchAny || same == lanes ? same : 0, same == lanes);
    });
  } else {
    const uint32_t result = common_result(kind, lanes, values);
    for_lanes(lanes, [&](int lane) { proceed(warp[lane], result, false); });
  }
}

Collective take_kind(Statement& statement,
                     std::initializer_list<std::pair<std::string_view, Collective>> choices) {
  for (const auto& [modifier, kind] : choices) {
    if (statement.take(modifier)) return kind;
  }
  unsupported("this form of the instruction");
}

void emit_warp(Decoder& decoder, Collective kind, std::initializer_list<Slot> slots) {
  decoder.emit(wait<Thread::State::kAwaitsWarp>, slots).tag = static_cast<uint32_t>(kind);
}

void decode_barrier(Decoder& decoder, Statement& s) {
  s.take("cta");
  s.take("aligned");
  if (s.take("warp") && s.take("sync")) {
    return emit_warp(decoder, Collective::kSync, {kDiscard, kDiscard, kDiscard, s.slot(0)});
  }
  const Handler handler = wait<Thread::State::kAwaitsBlock>;
  const size_t count = s.operands.size();
  if (s.take("red")) {
    const Collective kind = take_kind(
        s, {{"popc", Collective::kCount}, {"and", Collective::kAll}, {"or", Collective::kAny}});
    const Slot threads = count == 4 ? s.slot(2) : decoder.constant(0);
    decoder.emit(handler, {s.slot(0), kDiscard, s.slot(count - 1), s.slot(1), threads}).tag =
        static_cast<uint32_t>(kind);
  } else {
    s.take("sync");
    const Slot threads = count == 2 ? s.slot(1) : decoder.constant(0);
    decoder.emit(handler, {kDiscard, kDiscard, kDiscard, s.slot(0), threads});
  }
}

}  // namespace

bool release_warp(std::span<Thread> warp) {
  uint32_t living = 0;
  uint32_t waiting = 0;
  for (size_t lane = 0; lane < warp.size(); ++lane) {
    if (warp[lane].state != Thread::State::kEnded) living |= 1U << lane;
    if (warp[lane].state == Thread::State::kAwaitsWarp) waiting |= 1U << lane;
  }
  bool released = false;
  while (waiting != 0) {
    const int leader = std::countr_zero(waiting);
    const Thread& first = warp[leader];
    const bool masked = collective(first) != Collective::kActiveMask;
    const uint32_t mask = word(first, kGroup);
    uint32_t lanes = 0;
    for_lanes(waiting, [&](int lane) {
      const Thread& other = warp[lane];
      const bool joins = masked ? other.at->tag == first.at->tag && word(other, kGroup) == mask
                                : other.at == first.at;
      if (joins) lanes |= 1U << lane;
    });
    waiting &= ~lanes;
    if (!masked || lanes == (mask & living)) {
      complete(warp, lanes);
      released = true;
    }
  }
  return released;
}

bool release_block(std::span<Thread> block) {
  constexpr size_t kBarriers = 16;
  std::array<uint32_t, kBarriers> arrived{};
  std::array<uint32_t, kBarriers> votes{};
  uint32_t living = 0;
  for (const Thread& thread : block) {
    living += thread.state != Thread::State::kEnded;
    if (thread.state != Thread::State::kAwaitsBlock) continue;
    ++arrived[word(thread, kGroup) % kBarriers];
    votes[word(thread, kGroup) % kBarriers] += thread.operand(kValue) != 0;
  }
  bool released = false;
  for (Thread& thread : block) {
    if (thread.state != Thread::State::kAwaitsBlock) continue;
    const size_t barrier = word(thread, kGroup) % kBarriers;
    const uint32_t expected = word(thread, kThreadCount);
    if (arrived[barrier] < (expected == 0 ? living : expected)) continue;
    uint32_t result = votes[barrier];
    if (collective(thread) == Collective::kAll) result = votes[barrier] == arrived[barrier];
    if (collective(thread) == Collective::kAny) result = votes[barrier] != 0;
    proceed(thread, result, false);
    released = true;
  }
  return released;
}

bool decode_collective(Decoder& decoder, Statement& s) {
  using enum Collective;
  if (s.name == "bar" || s.name == "barrier") {
    decode_barrier(decoder, s);
  } else if (s.name == "activemask") {
    emit_warp(decoder, kActiveMask, {s.slot(0), kDiscard});
  } else if (s.name == "shfl" && s.take("sync")) {
    const Collective kind = take_kind(s, {{"up", kShuffleUp},
                                          {"down", kShuffleDown},
                                          {"bfly", kShuffleButterfly},
                                          {"idx", kShuffleIndex}});
    emit_warp(decoder, kind,
              {s.slot(0), s.second_result(), s.slot(1), s.slot(4), s.slot(2), s.slot(3)});
  } else if (s.name == "vote" && s.take("sync")) {
    const Collective kind =
        take_kind(s, {{"all", kAll}, {"any", kAny}, {"uni", kUniform}, {"ballot", kBallot}});
    emit_warp(decoder, kind, {s.slot(0), kDiscard, s.slot(1), s.slot(2)});
  } else if (s.name == "match" && s.take("sync")) {
    const Collective kind = take_kind(s, {{"any", kMatchAny}, {"all", kMatchAll}});
    const Slot value = s.type().bits == 64
                           ? s.slot(1)
                           : decoder.compute(lift([](uint32_t a) { return a; }), {s.slot(1)});
    emit_warp(decoder, kind, {s.slot(0), s.second_result(), value, s.slot(2)});
  } else if (s.name == "redux" && s.take("sync")) {
    const bool is_signed = s.type().is_signed();
    const Collective kind = take_kind(s, {{"add", kAdd},
                                          {"and", kAnd},
                                          {"or", kOr},
                                          {"xor", kXor},
                                          {"min", is_signed ? kSignedMin : kMin},
                                          {"max", is_signed ? kSignedMax : kMax}});
    emit_warp(decoder, kind, {s.slot(0), kDiscard, s.slot(1), s.slot(2)});
  } else {
    return false;
  }
  return true;
}

}  // namespace opchain::simulator
