// The shape rules of collectives. The client and the worker both apply them.
#pragma once

#include "core/ops/registry.h"

namespace opchain {

// proto/opchain/v1/op.proto says what each does.
enum class Collective : std::uint8_t {
  kAllReduce,
  kReduce,
  kBroadcast,
  kAllGather,
  kGather,
  kScatter,
  kReduceScatter,
  kAllToAll,
  kBarrier,
  // Only two ranks take part in these.
  kSend,
  kRecv,
};

constexpr bool is_message(Collective kind) { return kind >= Collective::kSend; }
constexpr bool has_root(Collective kind) {
  return kind == Collective::kReduce || kind == Collective::kBroadcast ||
         kind == Collective::kGather || kind == Collective::kScatter;
}
constexpr bool reduces(Collective kind) {
  return kind <= Collective::kReduce || kind == Collective::kReduceScatter;
}

// Such as "group.all_reduce", and the same without "group.".
std::string_view op_name(Collective kind);
std::string_view to_string(Collective kind);
std::optional<Collective> find_collective(std::string_view op_name);

using FewSpecs = absl::InlinedVector<TensorSpec, 1>;

// A call, as far as it is the same on every rank.
struct Agreement {
  // Of the first axis: what a rank has of the whole, or in an all_to_all sends to another.
  std::int64_t rows(std::uint32_t rank) const {
    return counts.empty() ? wholes[0].shape[0] / ranks : counts[rank];
  }
  std::int64_t rows(std::uint32_t from, std::uint32_t to) const {
    return counts.empty() ? wholes[0].shape[0] / ranks / ranks : counts[(from * ranks) + to];
  }
  std::size_t row_bytes() const;

  Collective kind = Collective::kBarrier;
  Reduction reduction = Reduction::kSum;
  std::uint32_t ranks = 1;
  std::int32_t root = 0;
  // Empty if they are all equal.
  Dims counts = {};
  // What is reduced or sent, with all ranks' rows together. Only an all_reduce has several, and
  // only a barrier and a recv that expects nothing in particular have none.
  FewSpecs wholes = {};
};

// Such as "reduce(float32(2, 3), sum, root 0)".
std::string to_string(const Agreement& call);

// The part of infer() that needs no input.
Status check_ranks(Collective kind, const Part& part);
// Checks one rank's call, which has Attributes::part. A recv without a dtype has no outputs here.
Status infer(Collective kind, const Attributes& attributes, InputSpecs inputs, Agreement& call,
             FewSpecs& outputs);

}  // namespace opchain
