#include "core/ops/collective.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/limits.h"
#include "core/ops/promotion.h"

namespace opchain {
namespace {

constexpr std::string_view kPrefix = "group.";
constexpr auto kNames = std::to_array<std::string_view>(
    {"group.all_reduce", "group.reduce", "group.broadcast", "group.all_gather", "group.gather",
     "group.scatter", "group.reduce_scatter", "group.all_to_all", "group.barrier", "group.send",
     "group.recv"});

Status check_reduction(Reduction reduction, DType dtype) {
  if (reduction >= Reduction::kAnd && kind_of(dtype) == Kind::kReal) {
    return invalid(Cause::kDType, "{} needs integers or bools", to_string(reduction));
  }
  if (reduction == Reduction::kMean && dtype != DType::kFloat32 && dtype != DType::kFloat64) {
    return invalid(Cause::kDType, "mean needs float32 or float64");
  }
  return {};
}

// Takes `number` counts, and returns their sum.
Result<std::int64_t> take_counts(const Dims& counts, std::size_t number, Agreement& call) {
  if (counts.size() != number) return invalid("it needs {} counts, not {}", number, counts.size());
  std::int64_t total = 0;
  for (const std::int64_t count : counts) {
    if (count < 0 || count > Limits::kMaxTensorBytes - total) {
      return invalid("{} can't be a count", count);
    }
    total += count;
  }
  if (std::ranges::count(counts, counts[0]) != std::ssize(counts)) call.counts = counts;
  return total;
}

TensorSpec with_rows(TensorSpec spec, std::int64_t rows) {
  spec.shape[0] = rows;
  return spec;
}

Status check_divides(const TensorSpec& spec, std::uint32_t ranks) {
  if (spec.shape[0] % ranks == 0) return {};
  return invalid("{} ranks can't have equal shares of {}; give counts", ranks, spec.shape[0]);
}

// The whole has the rows of the only input, which is a rank's share of it, `shares` times over.
Status join(const Part& part, std::size_t shares, Agreement& call) {
  std::int64_t& rows = call.wholes[0].shape[0];
  if (!part.counts.empty()) {
    const Result<std::int64_t> total = take_counts(part.counts, shares, call);
    if (!total.ok()) return total.status();
    rows = *total;
  } else if (rows > Limits::kMaxTensorBytes / part.ranks) {
    return failure(ErrorCode::kLimitExceeded, "the result is too large");
  } else {
    rows *= part.ranks;
  }
  return validate(call.wholes[0]);
}

Status check_share(std::int64_t rows, std::int64_t counted) {
  return rows == counted ? Status() : invalid("the counts say {}, and it has {}", counted, rows);
}

Status gather_rule(const Part& part, Agreement& call) {
  if (call.wholes[0].shape.empty()) call.wholes[0].shape = {1};
  const std::int64_t own = call.wholes[0].shape[0];
  OPCHAIN_RETURN_IF_FAILED(join(part, part.ranks, call));
  return check_share(own, call.rows(part.rank));
}

Status scatter_rule(const Part& part, Agreement& call, FewSpecs& outputs) {
  const TensorSpec& whole = call.wholes[0];
  if (whole.shape.empty()) return invalid("it needs an axis to split");
  if (part.counts.empty()) {
    OPCHAIN_RETURN_IF_FAILED(check_divides(whole, part.ranks));
  } else {
    const Result<std::int64_t> total = take_counts(part.counts, part.ranks, call);
    if (!total.ok()) return total.status();
    OPCHAIN_RETURN_IF_FAILED(check_share(whole.shape[0], *total));
  }
  outputs = {with_rows(whole, call.rows(part.rank))};
  return {};
}

Status all_to_all_rule(const Part& part, Agreement& call, FewSpecs& outputs) {
  const TensorSpec own = call.wholes[0];
  if (own.shape.empty()) return invalid("it needs an axis to split");
  if (part.counts.empty()) OPCHAIN_RETURN_IF_FAILED(check_divides(own, part.ranks));
  OPCHAIN_RETURN_IF_FAILED(join(part, part.ranks * part.ranks, call));
  std::int64_t sent = 0;
  std::int64_t received = 0;
  for (std::uint32_t other = 0; other < part.ranks; ++other) {
    sent += call.rows(part.rank, other);
    received += call.rows(other, part.rank);
  }
  outputs = {with_rows(own, received)};
  return check_share(own.shape[0], sent);
}

// From the inputs, or on a rank that only receives, from the attributes.
Status take_wholes(const Attributes& attributes, InputSpecs inputs, Agreement& call) {
  const Collective kind = call.kind;
  const bool from_root = kind == Collective::kBroadcast || kind == Collective::kScatter;
  const bool only_receives = kind == Collective::kRecv ||
                             (from_root && std::cmp_not_equal(call.root, attributes.part->rank));
  const std::size_t wanted = kind == Collective::kBarrier || only_receives ? 0 : 1;
  if (inputs.size() != wanted && (kind != Collective::kAllReduce || inputs.empty())) {
    return invalid("it takes {} tensors, not {}", wanted, inputs.size());
  }
  for (const TensorSpec* input : inputs) {
    if (input == nullptr) return invalid("it takes tensors, not scalars");
    if (reduces(kind)) OPCHAIN_RETURN_IF_FAILED(check_reduction(call.reduction, input->dtype));
    call.wholes.push_back(*input);
  }
  if (!only_receives || (kind == Collective::kRecv && !attributes.dtype)) return {};
  if (!attributes.dtype) return invalid("it needs a dtype");
  return validate(call.wholes.emplace_back(TensorSpec{*attributes.dtype, attributes.shape}));
}

}  // namespace

std::string_view to_string(Reduction reduction) {
  constexpr std::array kWords = {"sum", "prod", "min", "max", "mean", "and", "or", "xor"};
  return kWords.at(static_cast<std::size_t>(reduction));
}

std::string_view op_name(Collective kind) { return kNames.at(static_cast<std::size_t>(kind)); }

std::string_view to_string(Collective kind) { return op_name(kind).substr(kPrefix.size()); }

std::optional<Collective> find_collective(std::string_view op_name) {
  const auto* const found = std::ranges::find(kNames, op_name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<Collective>(found - kNames.begin());
}

std::size_t Agreement::row_bytes() const { return with_rows(wholes[0], 1).bytes(); }

std::string to_string(const Agreement& call) {
  constexpr std::size_t kMostShown = 64;
  std::vector<std::string> parts;
  for (const TensorSpec& whole : call.wholes) {
    parts.push_back(parts.size() == kMostShown ? "..." : to_string(whole));
    if (parts.size() > kMostShown) break;
  }
  if (call.kind == Collective::kAllGather || call.kind == Collective::kGather ||
      call.kind == Collective::kAllToAll) {
    parts.back() += " in all";
  }
  if (reduces(call.kind)) parts.emplace_back(to_string(call.reduction));
  if (has_root(call.kind)) parts.push_back(fmt::format("root {}", call.root));
  if (is_message(call.kind)) {
    const char* const way = call.kind == Collective::kSend ? "to" : "from";
    parts.push_back(call.root == Part::kAnyRank ? "from any rank"
                                                : fmt::format("{} rank {}", way, call.root));
  }
  if (!call.counts.empty()) {
    const std::span counts(call.counts.data(), std::min(call.counts.size(), kMostShown));
    parts.push_back("counts " + to_string(counts));
  }
  return fmt::format("{}({})", to_string(call.kind), fmt::join(parts, ", "));
}

Status check_ranks(Collective kind, const Part& part) {
  if (part.ranks > Limits::kMaxRanks || part.rank >= part.ranks) {
    return invalid("there is no rank {} of {}", part.rank, part.ranks);
  }
  if (!has_root(kind) && !is_message(kind)) return {};
  if (kind == Collective::kRecv && part.root == Part::kAnyRank) return {};
  if (part.root < 0 || std::cmp_greater_equal(part.root, part.ranks)) {
    return invalid(Cause::kIndex, "a group of {} has no rank {}", part.ranks, part.root);
  }
  if (is_message(kind) && std::cmp_equal(part.root, part.rank)) {
    return invalid("rank {} can't be both ends of a message", part.rank);
  }
  return {};
}

Status infer(Collective kind, const Attributes& attributes, InputSpecs inputs, Agreement& call,
             FewSpecs& outputs) {
  if (!attributes.part) return invalid("it needs a part in a group");
  const Part& part = *attributes.part;
  OPCHAIN_RETURN_IF_FAILED(check_ranks(kind, part));
  call.kind = kind;
  call.ranks = part.ranks;
  if (reduces(kind)) call.reduction = part.reduction;
  if (has_root(kind) || is_message(kind)) call.root = part.root;
  OPCHAIN_RETURN_IF_FAILED(take_wholes(attributes, inputs, call));

  if (kind == Collective::kAllToAll) return all_to_all_rule(part, call, outputs);
  if (kind == Collective::kScatter || kind == Collective::kReduceScatter) {
    return scatter_rule(part, call, outputs);
  }
  if (kind == Collective::kAllGather || kind == Collective::kGather) {
    OPCHAIN_RETURN_IF_FAILED(gather_rule(part, call));
  }
  const bool to_root = kind == Collective::kReduce || kind == Collective::kGather;
  if (kind == Collective::kSend || (to_root && std::cmp_not_equal(part.root, part.rank))) return {};
  outputs = call.wholes;
  if (call.root == Part::kAnyRank && !outputs.empty()) outputs.push_back({DType::kInt64, {}});
  return {};
}

}  // namespace opchain
