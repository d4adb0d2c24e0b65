#include "daemon/collective/builtin_engine.h"

#include <algorithm>
#include <deque>

#include "core/streaming_copy.h"
#include "daemon/collective/fold.h"

namespace opchain::daemon {
namespace {

// Of all ranks' inputs together.
constexpr std::size_t kSmallBytes = 64 * kKiB;
// A rank begins a round once all but so many earlier ones are over. That bounds what the others
// must buffer, and the oldest round can always go on.
constexpr std::size_t kWindowRounds = 8;

constexpr std::size_t padded(std::size_t bytes) { return (bytes + 7) / 8 * 8; }

HeldBytes slice(const HeldBytes& whole, std::size_t offset, std::size_t bytes) {
  return {whole.data + offset, bytes, whole.storage};
}

}  // namespace

// One collective's pieces on their way through this rank.
class BuiltinEngine::Flow final : public Run {
 public:
  Flow(BuiltinEngine& engine, Work work)
      : engine_(engine), work_(std::move(work)), router_(engine.topology_, work_.call) {
    engine_.flows_[work_.key] = this;
  }
  ~Flow() override { engine_.flows_.erase(work_.key); }

  void start() override {
    started_ = true;
    advance();
    engine_.mesh_.stir();
  }

  HeldBytes place(std::uint32_t from, const Frame& frame) {
    const Stage* const stage = find(from, frame).first;
    if (stage == nullptr || stage->hop.sources.size() > 1) return {};
    return slice(work_.outputs[stage->hop.piece.tensor], stage->hop.piece.target_offset,
                 frame.bytes);
  }

  void take(std::uint32_t from, const Frame& frame, Parcel parcel) {
    const auto [stage, position] = find(from, frame);
    if (stage == nullptr) return end(wire::broken(fmt::format("rank {} sent a stray piece", from)));
    stage->parcels[position] = std::move(parcel);
    if (--stage->missing == 0) ready_.push_back(stage);
  }

  void acknowledge(const Frame& frame) {
    const std::size_t index = (frame.value / Router::kLanes) - first_;
    if (index >= rounds_.size() || rounds_[index].unacknowledged == 0) return;
    --rounds_[index].unacknowledged;
    advance();
  }

  bool work() {
    if (!started_ || !work_.done) return false;
    const bool has_work = !ready_.empty() || first_ == router_.rounds();
    if (!ready_.empty()) {
      Stage& stage = *ready_.front();
      ready_.pop_front();
      run(stage);
      advance();
    }
    if (first_ == router_.rounds()) end({});
    return has_work;
  }

 private:
  struct Stage {
    Hop hop;
    std::size_t round;
    // By source.
    std::vector<Parcel> parcels = {};
    // The other ranks' parcels, and the round's beginning.
    std::size_t missing = 1;
  };
  struct Round {
    std::vector<Stage> stages;
    std::size_t unfinished = 0;
    std::size_t unacknowledged = 0;
  };

  Round& round_at(std::size_t number) {
    while (first_ + rounds_.size() <= number) {
      const std::size_t next = first_ + rounds_.size();
      Round& round = rounds_.emplace_back();
      for (Hop& hop : router_.hops(next)) {
        Stage& stage = round.stages.emplace_back(Stage{std::move(hop), next});
        const auto& sources = stage.hop.sources;
        stage.parcels.resize(sources.size());
        stage.missing += sources.size() - std::ranges::count(sources, engine_.topology_.rank);
      }
      round.unfinished = round.stages.size();
    }
    return rounds_[number - first_];
  }

  // The stage that waits for this piece, if one does, and its position among the sources.
  std::pair<Stage*, std::size_t> find(std::uint32_t from, const Frame& frame) {
    const std::size_t number = frame.value / Router::kLanes;
    if (number < first_ || number >= router_.rounds()) return {};
    for (Stage& stage : round_at(number).stages) {
      if (stage.hop.in_lane != frame.value % Router::kLanes || stage.missing == 0) continue;
      const std::size_t position =
          std::ranges::find(stage.hop.sources, from) - stage.hop.sources.begin();
      if (position == stage.parcels.size()) continue;
      if (stage.parcels[position] || stage.hop.piece.bytes != frame.bytes) return {};
      return {&stage, position};
    }
    return {};
  }

  // Drops the rounds that are over, and begins those that this lets into the window.
  void advance() {
    while (started_ && first_ < router_.rounds()) {
      if (begun_ > first_ && rounds_[0].unfinished + rounds_[0].unacknowledged == 0) {
        rounds_.pop_front();
        ++first_;
      } else if (begun_ < std::min(first_ + kWindowRounds, router_.rounds())) {
        for (Stage& stage : round_at(begun_++).stages) {
          if (--stage.missing > 0) continue;
          stage.hop.sources.empty() ? run(stage) : ready_.push_back(&stage);
        }
      } else {
        return;
      }
    }
  }

  void run(Stage& stage) {
    const Hop& hop = stage.hop;
    const Move& piece = hop.piece;
    if (!hop.sources.empty()) fold(stage);
    Round& round = round_at(stage.round);
    const Frame frame =
        frame_for(Frame::Type::kData, work_.key, (stage.round * Router::kLanes) + hop.out_lane);
    for (const std::uint32_t target : hop.targets) {
      if (!work_.done) return;
      ++round.unacknowledged;
      engine_.mesh_.link(target)->send_data(
          frame, hop.sources.empty()
                     ? slice(work_.inputs[piece.tensor], piece.source_offset, piece.bytes)
                     : slice(work_.outputs[piece.tensor], piece.target_offset, piece.bytes));
    }
    --round.unfinished;
  }

  void fold(Stage& stage) {
    const Topology& topology = engine_.topology_;
    const Move& piece = stage.hop.piece;
    const HeldBytes& output = work_.outputs[piece.tensor];
    std::byte* const out = output.data + piece.target_offset;
    absl::InlinedVector<Term, 8> terms;
    for (const std::uint32_t source : stage.hop.sources) {
      const std::byte* const data = source == topology.rank
                                        ? work_.inputs[piece.tensor].data + piece.source_offset
                                        : stage.parcels[terms.size()].data();
      terms.push_back({data == nullptr ? out : data, topology.hosts[source]});
    }
    // What is to be passed on is better left in the cache.
    fold_terms({work_.call.wholes[piece.tensor].dtype, work_.call.reduction,
                stage.hop.completes ? work_.call.ranks : 1,
                output.bytes >= kStreamingBytes && stage.hop.targets.empty()},
               terms, out, piece.bytes);
    for (std::size_t n = 0; n < stage.parcels.size(); ++n) {
      if (stage.parcels[n] && !stage.parcels[n].was_sound()) {
        end(wire::broken(fmt::format("rank {} has gone", stage.hop.sources[n])));
      }
      stage.parcels[n] = {};
    }
  }

  void end(const Status& status) {
    if (work_.done) std::exchange(work_.done, nullptr)(status);
  }

  BuiltinEngine& engine_;
  Work work_;
  const Router router_;
  bool started_ = false;
  // From round `first_` on. Those before `begun_` are in the window.
  std::deque<Round> rounds_;
  std::size_t first_ = 0;
  std::size_t begun_ = 0;
  std::deque<Stage*> ready_;
};

std::unique_ptr<Run> BuiltinEngine::prepare(Work work) {
  return std::make_unique<Flow>(*this, std::move(work));
}

BuiltinEngine::Flow* BuiltinEngine::find(const Frame& frame) const {
  const auto found = flows_.find(frame.key());
  return found == flows_.end() ? nullptr : found->second;
}

HeldBytes BuiltinEngine::place(std::uint32_t from, const Frame& frame) {
  Flow* const flow = find(frame);
  return flow == nullptr ? HeldBytes() : flow->place(from, frame);
}

void BuiltinEngine::take_data(std::uint32_t from, const Frame& frame, Parcel parcel) {
  if (Flow* const flow = find(frame)) flow->take(from, frame, std::move(parcel));
}

void BuiltinEngine::take_ack(const Frame& frame) {
  if (Flow* const flow = find(frame)) flow->acknowledge(frame);
}

bool BuiltinEngine::work() {
  auto next = flows_.upper_bound(last_worked_);
  for (std::size_t left = flows_.size(); left > 0; --left, ++next) {
    if (next == flows_.end()) next = flows_.begin();
    last_worked_ = next->first;
    if (next->second->work()) return true;
  }
  return false;
}

bool BuiltinEngine::is_small(const Agreement& call) {
  const std::size_t most = kSmallBytes / (is_message(call.kind) ? 2 : call.ranks);
  std::size_t bytes = 0;
  for (const TensorSpec& whole : call.wholes) {
    if (bytes += padded(whole.bytes()); bytes > most) return false;
  }
  return true;
}

void BuiltinEngine::pack(std::span<const HeldBytes> inputs, std::string& out) {
  for (const HeldBytes& input : inputs) {
    out.append(reinterpret_cast<const char*>(input.data), input.bytes);
    out.append(padded(input.bytes) - input.bytes, '\0');
  }
}

Status BuiltinEngine::combine(const Agreement& call, std::span<const std::string_view> packed,
                              std::span<const HeldBytes> outputs) const {
  std::size_t start = 0;
  for (const Move& move : moves_of(call, topology_.rank)) {
    if (move.to != topology_.rank && move.to != Move::kEveryone) continue;
    const bool reduces = move.from == Move::kEveryone;
    absl::InlinedVector<Term, 8> terms;
    for (const std::uint32_t source :
         reduces ? std::span(topology_.order) : std::span(&move.from, 1)) {
      if (packed[source].size() < start + move.source_offset + move.bytes) {
        return wire::broken(fmt::format("rank {} sent too few bytes", source));
      }
      const char* const data = packed[source].data() + start + move.source_offset;
      terms.push_back({reinterpret_cast<const std::byte*>(data), topology_.hosts[source]});
    }
    fold_terms({call.wholes[move.tensor].dtype, call.reduction, call.ranks}, terms,
               outputs[move.tensor].data + move.target_offset, move.bytes);
    if (call.kind == Collective::kAllReduce) start += padded(move.bytes);
  }
  return {};
}

}  // namespace opchain::daemon
