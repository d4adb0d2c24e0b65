// A call on the whole group: check what can be checked, and make it on each rank.
#include <algorithm>

#include "client/src/group/group_state.h"
#include "client/src/ops/compose.h"

namespace opchain {
namespace {

using namespace detail;

// Gives what `call(rank)` gives for each.
template <class Call>
auto on_each(const Group& group, Call call) {
  const Lockstep lockstep(Access::state(group));
  std::vector<decltype(call(group[0]))> results;
  results.reserve(group.size());
  for (int rank = 0; rank < group.size(); ++rank) results.push_back(call(group[rank]));
  return results;
}

void check_count(std::string_view op, const Group& group, std::size_t count) {
  if (std::cmp_equal(count, group.size())) return;
  throw invalid("{}: a group of {} needs one entry for each rank, not {}", op, group.size(), count)
      .error();
}

TensorSpec without_axis(TensorSpec spec, std::size_t axis) {
  if (axis < spec.shape.size()) spec.shape.erase(spec.shape.begin() + axis);
  return spec;
}

// Shapes that aren't known yet are left to the workers. They may differ along `free_axis`.
void check_parts(std::string_view op, const Group& group, const Tensors& parts,
                 std::optional<std::size_t> free_axis = {}) {
  check_count(op, group, parts.size());
  // A traced part is for Lockstep to refuse.
  if (tracing()) return;
  const TensorSpec* const first = Access::real(parts[0])->known_spec();
  for (std::size_t rank = 0; rank < parts.size(); ++rank) {
    const TensorState& part = *Access::real(parts[rank]);
    const Device& device = group.devices()[rank];
    if (part.link != Access::link(device) || part.device != Access::index(device)) {
      require_device(op, part, device);
    }
    if (first == nullptr || part.known_spec() == nullptr || part.spec == *first) continue;
    if (free_axis && without_axis(part.spec, *free_axis) == without_axis(*first, *free_axis))
      continue;
    throw invalid("{}: the ranks disagree: rank 0 has {}, and rank {} has {}", op,
                  to_string(*first), rank, to_string(part.spec))
        .error();
  }
}

// For parts that are to be concatenated.
Split split_of(std::string_view op, const Group& group, const Tensors& parts, std::int64_t axis) {
  check_count(op, group, parts.size());
  const std::size_t index =
      checked_axis(op, parts[0], axis, std::max<std::size_t>(parts[0].ndim(), 1));
  Split split{static_cast<std::int64_t>(index)};
  for (const Tensor& part : parts) {
    split.counts.push_back(index < part.ndim() ? spec_of(part).shape[index] : 1);
  }
  check_parts(op, group, parts, index);
  return split;
}

std::optional<int> rank_with(const Group& group, const Tensor& x) {
  const auto found = std::ranges::find(group.devices(), x.device());
  return found == group.devices().end() ? std::nullopt
                                        : std::optional<int>(found - group.devices().begin());
}

Tensors spread(Collective kind, const Group& group, const Tensor& x, const Split& split) {
  const std::optional<int> root = rank_with(group, x);
  if (!root) {
    throw invalid("{}: the tensor is on {} of {}, which isn't in the group", to_string(kind),
                  x.device().name(), x.device().address())
        .error();
  }
  const TensorSpec& whole = spec_of(x);
  return on_each(group,
                 [&](const Rank& rank) { return from_root(rank, kind, x, whole, *root, split); });
}

}  // namespace

Group::Group(const std::vector<Device>& devices, const GroupOptions& options)
    : state_(std::make_shared<GroupState>(devices, options)) {}

int Group::size() const { return static_cast<int>(state_->devices.size()); }
const std::vector<Device>& Group::devices() const { return state_->devices; }

Rank Group::operator[](int index) const {
  if (index >= 0 && index < size()) return {state_, index};
  throw invalid(Cause::kIndex, "a group of {} has no rank {}", size(), index).error();
}

Tensors Group::all_reduce(const Tensors& parts, Reduction reduction) const {
  check_parts("all_reduce", *this, parts);
  return on_each(*this,
                 [&](const Rank& rank) { return rank.all_reduce(parts[rank.index()], reduction); });
}

std::vector<Tensors> Group::all_reduce_lists(const std::vector<Tensors>& parts,
                                             Reduction reduction) const {
  check_count("all_reduce", *this, parts.size());
  for (const Tensors& list : parts) {
    if (list.size() == parts[0].size()) continue;
    throw invalid("all_reduce: the ranks disagree: rank 0 has {} tensors, and rank {} has {}",
                  parts[0].size(), &list - parts.data(), list.size())
        .error();
  }
  for (std::size_t n = 0; n < parts[0].size(); ++n) {
    Tensors column;
    for (const Tensors& list : parts) column.push_back(list[n]);
    check_parts("all_reduce", *this, column);
  }
  return on_each(*this,
                 [&](const Rank& rank) { return rank.all_reduce(parts[rank.index()], reduction); });
}

Tensor Group::reduce(const Tensors& parts, int root, Reduction reduction) const {
  check_parts("reduce", *this, parts);
  return on_each(*this, [&](const Rank& rank) {
    return rank.reduce(parts[rank.index()], root, reduction);
  })[root];
}

Tensors Group::broadcast(const Tensor& x) const {
  return spread(Collective::kBroadcast, *this, x, {});
}

Tensors Group::all_gather(const Tensors& parts, std::int64_t axis) const {
  const Split split = split_of("all_gather", *this, parts, axis);
  return on_each(*this,
                 [&](const Rank& rank) { return rank.all_gather(parts[rank.index()], split); });
}

Tensor Group::gather(const Tensors& parts, int root, std::int64_t axis) const {
  const Split split = split_of("gather", *this, parts, axis);
  return on_each(
      *this, [&](const Rank& rank) { return rank.gather(parts[rank.index()], root, split); })[root];
}

Tensors Group::scatter(const Tensor& x, const Split& split) const {
  return spread(Collective::kScatter, *this, x, split);
}

Tensors Group::reduce_scatter(const Tensors& parts, Reduction reduction, const Split& split) const {
  check_parts("reduce_scatter", *this, parts);
  return on_each(*this, [&](const Rank& rank) {
    return rank.reduce_scatter(parts[rank.index()], reduction, split);
  });
}

Tensors Group::all_to_all(const Tensors& parts, const std::vector<Shape>& counts) const {
  check_parts("all_to_all", *this, parts,
              counts.empty() ? std::nullopt : std::optional<std::size_t>(0));
  return on_each(*this,
                 [&](const Rank& rank) { return rank.all_to_all(parts[rank.index()], counts); });
}

void Group::barrier() const {
  const Lockstep lockstep(state_);
  for (int rank = 0; rank < size(); ++rank) (*this)[rank].barrier();
}

Tensors Group::shard(const Tensor& x, std::int64_t axis) const {
  const std::size_t index = checked_axis("shard", x, axis);
  const std::int64_t length = spec_of(x).shape[index];
  Tensors parts;
  std::int64_t start = 0;
  for (const Device& device : devices()) {
    const std::int64_t count = (length / size()) + (std::ssize(parts) < length % size() ? 1 : 0);
    const Tensor part = sliced(x, index, Slice{start, start + count});
    // A view would keep all of x.
    parts.push_back(device == x.device() ? call("astype", {part}, {.dtype = x.dtype()})
                                         : part.to_device(device));
    start += count;
  }
  return parts;
}

Tensors Group::replicate(const Tensor& x) const {
  return broadcast(rank_with(*this, x) ? x : x.to_device(devices()[0]));
}

}  // namespace opchain
