#include "daemon/collective/ucc/steps.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "core/limits.h"
#include "daemon/collective/ucc/arithmetic.h"

namespace opchain::daemon::ucc {
namespace {

// The most that one call reduces. UCC's scratch memory, which no quota counts and which a failure
// leaks, is a small multiple of it.
constexpr std::size_t kPieceBytes = 8 * kMiB;
// From here on, sharing the work of an all_reduce is worth a message to every rank.
constexpr std::size_t kSharedWorkBytes = 64 * kKiB;

template <class T>
void divide(std::byte* data, std::size_t bytes, std::uint32_t ranks) {
  for (T& sum : std::span(reinterpret_cast<T*>(data), bytes / sizeof(T))) sum /= T(ranks);
}

void make_bools(std::byte* data, std::size_t bytes) {
  for (std::byte& byte : std::span(data, bytes)) byte = std::byte(byte != std::byte{0});
}

// Null stays null, for a rank that has no such buffer.
std::byte* advance(std::byte* data, std::size_t bytes) {
  return data == nullptr ? nullptr : data + bytes;
}

class Planner {
 public:
  Planner(const Work& work, std::uint32_t rank) : work_(work), call_(work.call), rank_(rank) {}

  Steps plan() && {
    if (call_.kind == Collective::kBarrier) add(UCC_COLL_TYPE_BARRIER, nullptr, 0, nullptr, 0);
    for (std::size_t n = 0; n < call_.wholes.size(); ++n) {
      const TensorSpec& whole = call_.wholes[n];
      if (whole.bytes() == 0) continue;
      const auto of = [n](std::span<const HeldBytes> buffers) {
        return buffers.empty() ? Bytes() : Bytes(buffers[n].data, buffers[n].bytes);
      };
      if (reduces(call_.kind)) {
        arithmetic_ = *find_arithmetic(whole.dtype, call_.reduction);
        combine(of(work_.inputs), of(work_.outputs));
        finish(whole.dtype, of(work_.outputs));
      } else {
        move(of(work_.inputs), of(work_.outputs));
      }
    }
    return std::move(steps_);
  }

 private:
  using Bytes = std::span<std::byte>;

  void move(Bytes in, Bytes out) {
    if (call_.kind == Collective::kBroadcast) {
      // From the copy, since some of UCC's algorithms write to the root's buffer.
      if (!in.empty()) steps_.emplace_back([=] { std::memcpy(out.data(), in.data(), in.size()); });
      add(UCC_COLL_TYPE_BCAST, out.data(), out.size(), nullptr, 0, call_.root);
      return;
    }
    const auto add_whole = [&](ucc_coll_type_t type) -> Call& {
      Call& call = add(type, in.data(), in.size(), out.data(), out.size(), call_.root);
      call.bytes = call_.wholes[0].bytes();
      return call;
    };
    const auto of_rank = [&](std::uint32_t rank) { return call_.rows(rank); };
    if (call_.kind == Collective::kAllGather) {
      all_gather(in, out, row_blocks(of_rank));
    } else if (call_.kind == Collective::kGather) {
      add_whole(UCC_COLL_TYPE_GATHERV).destination = row_blocks(of_rank);
    } else if (call_.kind == Collective::kScatter) {
      add_whole(UCC_COLL_TYPE_SCATTERV).source = row_blocks(of_rank);
    } else {
      Call& call = add_whole(UCC_COLL_TYPE_ALLTOALLV);
      call.source = row_blocks([&](std::uint32_t to) { return call_.rows(rank_, to); });
      call.destination = row_blocks([&](std::uint32_t from) { return call_.rows(from, rank_); });
    }
  }

  // UCC 1.8's allgatherv crashes in a context that was made without the other ranks.
  Call& all_gather(Bytes in, Bytes out, Blocks parts) {
    Call& call = add(UCC_COLL_TYPE_ALLTOALLV, in.data(), in.size(), out.data(), out.size());
    call.source.counts.assign(call_.ranks, parts.counts[rank_]);
    call.source.offsets.assign(call_.ranks, 0);
    call.destination = std::move(parts);
    return call;
  }

  void combine(Bytes in, Bytes out) {
    if (call_.kind == Collective::kReduce) {
      reduce(in, out.data(), call_.root);
    } else if (call_.kind == Collective::kReduceScatter) {
      reduce_scatter(in, out);
    } else {
      for (std::size_t at = 0; at < in.size(); at += kPieceBytes) {
        all_reduce(in.data() + at, out.data() + at, std::min(kPieceBytes, in.size() - at));
      }
    }
  }

  void reduce(Bytes in, std::byte* out, std::uint32_t root) {
    for (std::size_t at = 0; at < in.size(); at += kPieceBytes) {
      const std::size_t bytes = std::min(kPieceBytes, in.size() - at);
      add(UCC_COLL_TYPE_REDUCE, in.data() + at, bytes, advance(out, at), bytes, root);
    }
  }

  void reduce_scatter(Bytes in, Bytes out) {
    Blocks parts = row_blocks([&](std::uint32_t rank) { return call_.rows(rank); });
    if (in.size() <= kPieceBytes) {
      add(UCC_COLL_TYPE_REDUCE_SCATTERV, in.data(), in.size(), out.data(), out.size()).destination =
          std::move(parts);
      return;
    }
    // UCC's reduce_scatterv takes no offsets, so it can't go piece by piece.
    for (std::uint32_t root = 0; root < call_.ranks; ++root) {
      reduce(in.subspan(parts.offsets[root] * arithmetic_.item_bytes,
                        parts.counts[root] * arithmetic_.item_bytes),
             root == rank_ ? out.data() : nullptr, root);
    }
  }

  // UCC's own all_reduce may add in another order on each rank, so floats would differ. Here one
  // rank computes each of them, and the others get copies.
  void all_reduce(std::byte* in, std::byte* out, std::size_t bytes) {
    if (arithmetic_.type != UCC_DT_FLOAT32 && arithmetic_.type != UCC_DT_FLOAT64) {
      add(UCC_COLL_TYPE_ALLREDUCE, in, bytes, out, bytes);
    } else if (bytes < kSharedWorkBytes) {
      reduce({in, bytes}, rank_ == 0 ? out : nullptr, 0);
      add(UCC_COLL_TYPE_BCAST, out, bytes, nullptr, 0);
    } else {
      const std::size_t count = bytes / arithmetic_.item_bytes;
      const Blocks parts = blocks([&](std::uint32_t rank) { return (count + rank) / call_.ranks; });
      std::byte* const own = out + (parts.offsets[rank_] * arithmetic_.item_bytes);
      add(UCC_COLL_TYPE_REDUCE_SCATTERV, in, bytes, own, 0).destination = parts;
      Call& gather = all_gather({own, 0}, {out, bytes}, parts);
      gather.source.counts[rank_] = gather.destination.counts[rank_] = 0;
    }
  }

  void finish(DType dtype, Bytes out) {
    if (call_.reduction == Reduction::kMean) {
      const auto divide_all = dtype == DType::kFloat32 ? divide<float> : divide<double>;
      steps_.emplace_back([=, ranks = call_.ranks] { divide_all(out.data(), out.size(), ranks); });
    } else if (dtype == DType::kBool && call_.ranks == 1) {
      // Nothing was combined, so the bytes are still the input's.
      steps_.emplace_back([=] { make_bools(out.data(), out.size()); });
    }
  }

  template <class Count>
  Blocks blocks(Count count_of) const {
    Blocks blocks;
    std::uint64_t offset = 0;
    for (std::uint32_t rank = 0; rank < call_.ranks; ++rank) {
      blocks.offsets.push_back(offset);
      offset += blocks.counts.emplace_back(count_of(rank));
    }
    return blocks;
  }

  template <class Rows>
  Blocks row_blocks(Rows rows_of) const {
    const std::size_t row_items = call_.row_bytes() / arithmetic_.item_bytes;
    return blocks([&](std::uint32_t rank) { return rows_of(rank) * row_items; });
  }

  Call& add(ucc_coll_type_t type, std::byte* in, std::size_t in_bytes, std::byte* out,
            std::size_t out_bytes, std::uint32_t root = 0) {
    ucc_coll_args_t args = {};
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
    args.coll_type = type;
    args.op = arithmetic_.op;
    args.root = root;
    args.src.info = {in, in_bytes / arithmetic_.item_bytes, arithmetic_.type, UCC_MEMORY_TYPE_HOST};
    args.dst.info = {out, out_bytes / arithmetic_.item_bytes, arithmetic_.type,
                     UCC_MEMORY_TYPE_HOST};
    return std::get<Call>(steps_.emplace_back(Call{args, std::max(in_bytes, out_bytes)}));
  }

  const Work& work_;
  const Agreement& call_;
  std::uint32_t rank_;
  // What is only moved goes as bytes.
  Arithmetic arithmetic_;
  Steps steps_;
};

}  // namespace

bool can_plan(const Agreement& call) {
  if (!reduces(call.kind)) return !is_message(call.kind);
  return std::ranges::all_of(call.wholes, [&](const TensorSpec& whole) {
    return find_arithmetic(whole.dtype, call.reduction).has_value();
  });
}

Steps plan(const Work& work, std::uint32_t rank) { return Planner(work, rank).plan(); }

}  // namespace opchain::daemon::ucc
