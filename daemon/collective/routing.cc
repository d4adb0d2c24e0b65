#include "daemon/collective/routing.h"

#include <algorithm>
#include <map>

#include "core/limits.h"

namespace opchain::daemon {
namespace {

constexpr std::uint32_t kEveryone = Move::kEveryone;
constexpr std::size_t kRoundBytes = 2 * kMiB;
constexpr std::size_t kMinPieceBytes = 32 * kKiB;
constexpr std::size_t kMaxPieceBytes = 256 * kKiB;
// Every element's size divides it.
constexpr std::size_t kLineBytes = 64;

constexpr std::size_t divide_up(std::size_t a, std::size_t b) { return (a + b - 1) / b; }

Move part_of(Move move, std::size_t start, std::size_t most) {
  move.bytes = std::min(most, move.bytes - start);
  move.source_offset += start;
  move.target_offset += start;
  return move;
}

void add_all_to_all(const Agreement& call, std::uint32_t rank, Moves& moves) {
  const std::size_t row = call.row_bytes();
  const auto move = [&](std::uint32_t from, std::uint32_t to) {
    Move& added = moves.emplace_back(Move{from, to, call.rows(from, to) * row});
    for (std::uint32_t n = 0; n < to; ++n) added.source_offset += call.rows(from, n) * row;
    for (std::uint32_t n = 0; n < from; ++n) added.target_offset += call.rows(n, to) * row;
  };
  for (std::uint32_t other = 0; other < call.ranks; ++other) {
    move(rank, other);
    if (other != rank) move(other, rank);
  }
}

// For the collectives in which each rank has some rows of the whole.
void add_shares(const Agreement& call, Moves& moves) {
  const auto root = static_cast<std::uint32_t>(call.root);
  const std::size_t row = call.row_bytes();
  std::size_t offset = 0;
  for (std::uint32_t rank = 0; rank < call.ranks; ++rank) {
    const std::size_t bytes = call.rows(rank) * row;
    if (call.kind == Collective::kAllGather || call.kind == Collective::kGather) {
      moves.push_back(
          {rank, call.kind == Collective::kGather ? root : kEveryone, bytes, 0, offset});
    } else {
      moves.push_back({call.kind == Collective::kScatter ? root : kEveryone, rank, bytes, offset});
    }
    offset += bytes;
  }
}

}  // namespace

Topology::Topology(std::uint32_t rank, std::vector<std::uint32_t> given)
    : rank(rank), hosts(std::move(given)), host_index(hosts.size()) {
  std::map<std::uint32_t, std::vector<std::uint32_t>> members;
  for (std::uint32_t each = 0; each < hosts.size(); ++each) members[hosts[each]].push_back(each);
  for (const auto& [host, ranks] : members) {
    for (const std::uint32_t each : ranks) host_index[each] = by_host.size();
    order.insert(order.end(), ranks.begin(), ranks.end());
    by_host.push_back(ranks);
  }
}

Moves moves_of(const Agreement& call, std::uint32_t rank) {
  const auto root = static_cast<std::uint32_t>(call.root);
  const std::size_t bytes = call.wholes.empty() ? 0 : call.wholes[0].bytes();
  Moves moves;
  switch (call.kind) {
    case Collective::kAllReduce:
      for (std::uint32_t n = 0; n < call.wholes.size(); ++n) {
        moves.push_back({kEveryone, kEveryone, call.wholes[n].bytes(), 0, 0, n});
      }
      break;
    case Collective::kReduce:
      moves.push_back({kEveryone, root, bytes});
      break;
    case Collective::kBroadcast:
      moves.push_back({root, kEveryone, bytes});
      break;
    case Collective::kAllToAll:
      add_all_to_all(call, rank, moves);
      break;
    case Collective::kSend:
      moves.push_back({rank, root, bytes});
      break;
    case Collective::kRecv:
      moves.push_back({root, rank, bytes});
      break;
    case Collective::kBarrier:
      break;
    default:
      add_shares(call, moves);
  }
  const auto idle = [&](const Move& move) {
    return move.bytes == 0 ||
           (move.from != rank && move.to != rank && move.from != kEveryone && move.to != kEveryone);
  };
  moves.erase(std::remove_if(moves.begin(), moves.end(), idle), moves.end());
  return moves;
}

// A piece's way from its origin to every rank, or back. It crosses to each other host once, to a
// delegate that changes from piece to piece.
struct Router::Tree {
  std::uint32_t delegate(std::size_t host) const {
    return topology.by_host[host][turn % topology.by_host[host].size()];
  }

  std::uint32_t parent(std::uint32_t rank) const {
    const std::uint32_t host = topology.host_index[rank];
    if (host == topology.host_index[origin]) return origin;
    if (rank != delegate(host)) return delegate(host);
    return relay && *relay != host ? delegate(*relay) : origin;
  }

  std::vector<std::uint32_t> children(bool with_self) const {
    std::vector<std::uint32_t> found;
    for (const std::uint32_t rank : topology.order) {
      if (rank == topology.rank ? with_self : rank != origin && parent(rank) == topology.rank) {
        found.push_back(rank);
      }
    }
    return found;
  }

  const Topology& topology;
  std::uint32_t origin;
  std::size_t turn;
  // A host that passes the piece on to the others, so that the origin sends it just once.
  std::optional<std::uint32_t> relay = {};
};

Router::Router(const Topology& topology, const Agreement& call)
    : topology_(topology),
      call_(call),
      moves_(moves_of(call, topology.rank)),
      piece_bytes_(
          std::clamp(kRoundBytes / std::bit_ceil(call.ranks), kMinPieceBytes, kMaxPieceBytes)) {
  for (const Move& move : moves_) {
    const std::size_t rounds = divide_up(move.bytes, round_bytes(move));
    if (call.kind == Collective::kAllReduce) {
      starts_.push_back(std::exchange(rounds_, rounds_ + rounds));
    } else {
      rounds_ = std::max(rounds_, rounds);
    }
  }
}

std::size_t Router::round_bytes(const Move& move) const {
  return move.from == kEveryone && move.to == kEveryone ? piece_bytes_ * call_.ranks : piece_bytes_;
}

std::vector<Hop> Router::hops(std::size_t round) const {
  std::vector<Hop> hops;
  if (call_.kind == Collective::kAllReduce) {
    const auto start = std::ranges::upper_bound(starts_, round) - 1;
    const Move& move = moves_[start - starts_.begin()];
    const std::size_t bytes = round_bytes(move);
    add_all_reduce(part_of(move, (round - *start) * bytes, bytes), round, hops);
    return hops;
  }
  for (const Move& move : moves_) {
    if (round * piece_bytes_ >= move.bytes) continue;
    const Move piece = part_of(move, round * piece_bytes_, piece_bytes_);
    if (move.to == kEveryone) {
      add_spread(piece, round, hops);
    } else {
      add_direct(piece, hops);
    }
  }
  return hops;
}

void Router::add_direct(const Move& piece, std::vector<Hop>& hops) const {
  if (piece.to != topology_.rank) {
    hops.push_back({.targets = {piece.to}, .piece = piece});
  } else if (piece.from != kEveryone) {
    hops.push_back({.sources = {piece.from}, .piece = piece});
  } else {
    hops.push_back({.sources = topology_.order, .completes = true, .piece = piece});
  }
}

void Router::add_spread(const Move& piece, std::size_t round, std::vector<Hop>& hops) const {
  Tree tree{topology_, piece.from, round + piece.from};
  if (const std::size_t hosts = topology_.by_host.size();
      call_.kind == Collective::kBroadcast && hosts > 2) {
    tree.relay = (topology_.host_index[piece.from] + 1 + (round % (hosts - 1))) % hosts;
  }
  const std::uint32_t lane = piece.from;
  if (topology_.rank == piece.from) {
    hops.push_back({.out_lane = lane, .targets = tree.children(false), .piece = piece});
    hops.push_back({.sources = {piece.from}, .piece = piece});
  } else {
    hops.push_back({lane, lane, {tree.parent(topology_.rank)}, tree.children(false), false, piece});
  }
}

// Each segment is reduced up a tree to an owner of its own, and comes back down it: a
// reduce-scatter and an all-gather, in which a host sends each byte once each way.
void Router::add_all_reduce(const Move& range, std::size_t round, std::vector<Hop>& hops) const {
  const std::uint32_t self = topology_.rank;
  const std::size_t segments =
      std::min<std::size_t>(call_.ranks, divide_up(range.bytes, kMinPieceBytes));
  const std::size_t bytes = divide_up(range.bytes, segments * kLineBytes) * kLineBytes;
  for (std::uint32_t segment = 0; segment * bytes < range.bytes; ++segment) {
    const Move piece = part_of(range, segment * bytes, bytes);
    const std::uint32_t up = 2 * segment;
    const std::uint32_t down = up + 1;
    if (call_.ranks == 2) {
      // Two ranks move as much by swapping their inputs, in half the steps.
      hops.push_back({.out_lane = up, .targets = {1 - self}, .piece = piece});
      hops.push_back({up, up, {0, 1}, {}, true, piece});
      continue;
    }
    const auto owner = static_cast<std::uint32_t>((segment + round) % call_.ranks);
    const Tree tree{topology_, owner, segment + round};
    if (self == owner) {
      hops.push_back({up, down, tree.children(true), tree.children(false), true, piece});
      continue;
    }
    Hop& partial =
        hops.emplace_back(Hop{up, up, tree.children(true), {tree.parent(self)}, false, piece});
    if (partial.sources.size() == 1) partial.sources.clear();
    hops.push_back({down, down, {tree.parent(self)}, tree.children(false), false, piece});
  }
}

}  // namespace opchain::daemon
