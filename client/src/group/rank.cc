// One rank's collectives. The wire's work along the first axis, and views bring the others there.
#include <algorithm>

#include "client/src/graph/trace.h"
#include "client/src/group/group_state.h"
#include "client/src/ops/compose.h"

namespace opchain {
namespace detail {
namespace {

// It doesn't depend on the inputs' specs, which may be unknown.
std::size_t output_count(Collective kind, const Part& part, std::size_t inputs) {
  if (kind == Collective::kAllReduce) return inputs;
  if (kind == Collective::kBarrier || kind == Collective::kSend) return 0;
  if (kind == Collective::kRecv) return part.root == Part::kAnyRank ? 2 : 1;
  const bool to_root = kind == Collective::kReduce || kind == Collective::kGather;
  return !to_root || std::cmp_equal(part.root, part.rank) ? 1 : 0;
}

Tensor only(Tensors outputs) { return outputs.empty() ? Tensor() : std::move(outputs[0]); }

Tensor to_front(const Tensor& x, std::int64_t axis) { return axis == 0 ? x : moveaxis(x, axis, 0); }
Tensor from_front(Tensor x, std::int64_t axis) {
  return axis == 0 || !x ? std::move(x) : moveaxis(x, 0, axis);
}

// A mean is taken in a float wide enough for the sum.
Tensor reducible(const Tensor& x, Reduction reduction) {
  return reduction == Reduction::kMean ? widened(x) : x;
}
Tensor reduced(Tensor result, const Tensor& x, Reduction reduction) {
  if (reduction != Reduction::kMean || !result) return result;
  return converted(std::move(result), float_result(x));
}

Tensor along_axis(const Rank& rank, Collective kind, Part part, const Tensor& x,
                  const Split& split) {
  part.counts = dims(split.counts);
  const Reduction reduction = part.reduction;
  const Tensor input = reducible(to_front(x, split.axis), reduction);
  return from_front(
      reduced(only(collective(rank, kind, std::move(part), {&input, 1})), x, reduction),
      split.axis);
}

Tensors receive(const Rank& rank, int source, std::int64_t tag,
                const std::optional<TensorInfo>& expected) {
  const TensorSpec spec =
      expected ? TensorSpec{expected->dtype, dims(expected->shape)} : TensorSpec();
  return collective(rank, Collective::kRecv, {.root = source, .tag = tag}, {},
                    expected ? &spec : nullptr);
}

}  // namespace

Tensors collective(const Rank& rank, Collective kind, Part part, std::span<const Tensor> inputs,
                   const TensorSpec* spec) {
  GroupState& group = Access::state(rank);
  const Device& device = group.devices[rank.index()];
  part.group = group.seats[rank.index()].handle->id;
  part.rank = rank.index();
  part.ranks = rank.size();
  Attributes attributes{.part = std::move(part)};
  if (spec != nullptr) {
    attributes.dtype = spec->dtype;
    attributes.shape = spec->shape;
  }
  absl::InlinedVector<const TensorSpec*, 4> specs;
  for (const Tensor& input : inputs) specs.push_back(Access::state(input)->known_spec());

  Agreement call;
  FewSpecs outputs;
  const Status fault = !std::ranges::contains(specs, nullptr)
                           ? infer(kind, attributes, specs, call, outputs)
                           : check_ranks(kind, *attributes.part);
  if (!fault.ok()) throw wrong_call(to_string(kind), attributes, specs, fault);
  if (Trace* const trace = Trace::current()) {
    trace->require(to_string(kind), device);
    return trace->add(
        {.name = std::string(op_name(kind)), .attributes = std::move(attributes), .rank = rank},
        {inputs.begin(), inputs.end()});
  }

  const Issue::Turn turn = turn_for(rank, kind, *attributes.part);
  const absl::InlinedVector<Operand, 4> operands(inputs.begin(), inputs.end());
  Tensors results = apply_many({.name = op_name(kind),
                                .shown_name = to_string(kind),
                                .outputs = output_count(kind, *attributes.part, inputs.size()),
                                .attributes = &attributes,
                                .device = &device,
                                .turns = {&turn, 1}},
                               operands);
  for (std::size_t n = 0; n < outputs.size(); ++n)
    Access::state(results[n])->describe(std::move(outputs[n]));
  return results;
}

Tensor from_root(const Rank& rank, Collective kind, const Tensor& x, const TensorSpec& whole,
                 int root, const Split& split) {
  if (rank.index() == root) return along_axis(rank, kind, {.root = root}, x, split);
  TensorSpec moved = whole;
  if (split.axis != 0) {
    auto* const axis = moved.shape.begin() + checked_axis(to_string(kind), x, split.axis);
    std::rotate(moved.shape.begin(), axis, axis + 1);
  }
  return from_front(
      only(collective(rank, kind, {.root = root, .counts = dims(split.counts)}, {}, &moved)),
      split.axis);
}

}  // namespace detail

using namespace detail;

int Rank::size() const { return static_cast<int>(state_->devices.size()); }
Device Rank::device() const { return state_->devices[index_]; }

Tensor Rank::all_reduce(const Tensor& x, Reduction reduction) const {
  return along_axis(*this, Collective::kAllReduce, {.reduction = reduction}, x, {});
}

std::vector<Tensor> Rank::all_reduce(const std::vector<Tensor>& tensors,
                                     Reduction reduction) const {
  if (tensors.empty()) throw invalid("all_reduce: it needs at least one tensor").error();
  Tensors inputs;
  inputs.reserve(tensors.size());
  for (const Tensor& x : tensors) inputs.push_back(reducible(x, reduction));
  Tensors results = collective(*this, Collective::kAllReduce, {.reduction = reduction}, inputs);
  for (std::size_t n = 0; n < results.size(); ++n)
    results[n] = reduced(std::move(results[n]), tensors[n], reduction);
  return results;
}

Tensor Rank::reduce(const Tensor& x, int root, Reduction reduction) const {
  return along_axis(*this, Collective::kReduce, {.root = root, .reduction = reduction}, x, {});
}

Tensor Rank::broadcast(const Tensor& x, int root) const {
  return from_root(*this, Collective::kBroadcast, x, root == index_ ? TensorSpec() : spec_of(x),
                   root, {});
}

Tensor Rank::all_gather(const Tensor& x, const Split& split) const {
  return along_axis(*this, Collective::kAllGather, {}, x, split);
}

Tensor Rank::gather(const Tensor& x, int root, const Split& split) const {
  return along_axis(*this, Collective::kGather, {.root = root}, x, split);
}

Tensor Rank::scatter(const Tensor& x, int root, const Split& split) const {
  return from_root(*this, Collective::kScatter, x, root == index_ ? TensorSpec() : spec_of(x), root,
                   split);
}

Tensor Rank::reduce_scatter(const Tensor& x, Reduction reduction, const Split& split) const {
  return along_axis(*this, Collective::kReduceScatter, {.reduction = reduction}, x, split);
}

Tensor Rank::all_to_all(const Tensor& x, const std::vector<Shape>& counts) const {
  Split split;
  for (const Shape& row : counts) {
    if (std::ssize(row) != size() || std::ssize(counts) != size()) {
      throw invalid("all_to_all: counts must be {} lists of {} numbers", size(), size()).error();
    }
    split.counts.insert(split.counts.end(), row.begin(), row.end());
  }
  return along_axis(*this, Collective::kAllToAll, {}, x, split);
}

void Rank::barrier() const { collective(*this, Collective::kBarrier, {}, {}); }

void Rank::send(const Tensor& x, int target, std::int64_t tag) const {
  collective(*this, Collective::kSend, {.root = target, .tag = tag}, {&x, 1});
}

Tensor Rank::recv(int source, std::int64_t tag, const std::optional<TensorInfo>& expected) const {
  if (source < 0) throw invalid(Cause::kIndex, "recv: a group has no rank {}", source).error();
  return only(receive(*this, source, tag, expected));
}

Rank::Message Rank::recv_any(std::int64_t tag, const std::optional<TensorInfo>& expected) const {
  Tensors outputs = receive(*this, Part::kAnyRank, tag, expected);
  return {std::move(outputs[0]), std::move(outputs[1])};
}

}  // namespace opchain
