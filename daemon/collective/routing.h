// The built-in algorithms: who sends which bytes to whom, and in what order they are reduced.
#pragma once

#include <vector>

#include "core/ops/collective.h"

namespace opchain::daemon {

// Which ranks share memory. All ranks have the same picture.
struct Topology {
  // `hosts` gives each rank a number, which is the same for those that do.
  Topology(std::uint32_t rank, std::vector<std::uint32_t> hosts);

  std::uint32_t rank;
  std::vector<std::uint32_t> hosts;
  // The ranks of each host, and the position of each rank's host among them.
  std::vector<std::vector<std::uint32_t>> by_host;
  std::vector<std::uint32_t> host_index;
  // All ranks, host by host. Every reduction goes in this order, whatever its size and algorithm.
  std::vector<std::uint32_t> order;
};

// What a collective does, before any algorithm: bytes of an input become bytes of an output.
struct Move {
  // As a source, this stands for the reduction over all ranks.
  static constexpr std::uint32_t kEveryone = UINT32_MAX;

  std::uint32_t from;
  std::uint32_t to;
  std::size_t bytes;
  std::size_t source_offset = 0;
  std::size_t target_offset = 0;
  std::uint32_t tensor = 0;
};
using Moves = absl::InlinedVector<Move, 1>;

// Those that have any bytes, and that this rank may have a hand in.
Moves moves_of(const Agreement& call, std::uint32_t rank);

// One rank's work on one piece. When all `sources` are there, they are folded into the output,
// which then goes to `targets`. Without sources, the input goes there.
struct Hop {
  // With the round, it names the piece on a link. The way up to a reduction has other lanes than
  // the way down from it.
  std::uint32_t in_lane = 0;
  std::uint32_t out_lane = 0;
  // This rank itself stands for its input.
  std::vector<std::uint32_t> sources = {};
  std::vector<std::uint32_t> targets = {};
  // Whether the fold has all ranks' terms in it.
  bool completes = false;
  // `from` and `to` are of no more use.
  Move piece = {};
};

// Cuts a collective into rounds, whose pieces are small enough to pipeline and to stay in the
// cache.
class Router {
 public:
  static constexpr std::uint32_t kLanes = 1024;

  Router(const Topology& topology, const Agreement& call);

  std::size_t rounds() const { return rounds_; }
  std::vector<Hop> hops(std::size_t round) const;

 private:
  struct Tree;

  std::size_t round_bytes(const Move& move) const;
  void add_direct(const Move& piece, std::vector<Hop>& hops) const;
  void add_spread(const Move& piece, std::size_t round, std::vector<Hop>& hops) const;
  void add_all_reduce(const Move& range, std::size_t round, std::vector<Hop>& hops) const;

  const Topology& topology_;
  const Agreement& call_;
  const Moves moves_;
  const std::size_t piece_bytes_;
  // For an all_reduce, whose tensors go one after the other: each one's first round.
  std::vector<std::size_t> starts_;
  std::size_t rounds_ = 0;
};

}  // namespace opchain::daemon
