// All that a GPU kernel is specialised on, and the parameter that tells it the rest.
//
// A kernel walks some kept axes, and a fold some folded ones too. The innermost of one kind holds
// the columns, which a thread takes in groups of `lanes`.
//
//   unit  An index into the kept axes, which a map gives to one thread.
//   team  The threads of a block that fold one unit together.
//   part  One of the blocks that share a unit, each of which leaves a partial result.
#pragma once

#include <algorithm>

#include "daemon/compiler/kernel_spec.h"

namespace opchain::daemon {

// What a fold writes.
enum class Finish : std::uint8_t { kResult, kMean, kPartials };

struct GpuSpec {
  static constexpr unsigned kThreadBits = 8;
  static constexpr unsigned kThreads = 1U << kThreadBits;
  static constexpr unsigned kAccessBytes = 16;

  // No stride is kReversed. kDense arrays take vector accesses whenever their alignment allows.
  KernelSpec graph;
  // A bit for each input whose value is in the parameter, in place of an address.
  std::uint16_t scalars = 0;
  std::uint8_t lanes = 1;
  std::uint8_t kept_rank = 1;
  std::uint8_t folded_rank = 0;
  // Whether indices and offsets need more than 31 bits.
  bool wide = false;
  // For a map: the columns are the last axis but one, and neighbouring threads go along the last.
  bool transposes = false;

  // The rest is for folds, whose sink is kOther and has its strides in elements.
  bool columns_are_folded = false;
  // Whether it folds partial results. Input 1 then has their positions, if it finds those.
  bool merges = false;
  Finish finish = Finish::kResult;
  DType output = DType::kBool;

  bool folds() const { return graph.sink.fold != Fold::kNone; }
  std::size_t rank() const { return kept_rank + folded_rank; }
  std::size_t column_axis() const {
    return (columns_are_folded ? rank() : kept_rank) - (transposes ? 2 : 1);
  }

  // The arrays are the inputs, the stores and the sink.
  std::size_t arrays() const { return sink() + 1; }
  std::size_t sink() const { return graph.inputs.size() + graph.stores.size(); }
  bool is_scalar(std::size_t array) const { return array < 16 && ((scalars >> array) & 1) != 0; }
  Input array(std::size_t index) const {
    if (index < graph.inputs.size()) return graph.inputs[index];
    if (index == sink()) return {graph.nodes.back().dtype, graph.sink.stride};
    const Store& store = graph.stores[index - graph.inputs.size()];
    return {graph.dtype_of(store), store.stride};
  }
  // The size and alignment of a vector access.
  unsigned access_bytes(DType dtype) const {
    return std::min<unsigned>(kAccessBytes, lanes * item_size(dtype));
  }

  bool operator==(const GpuSpec&) const = default;
  template <class H>
  friend H AbslHashValue(H hash, const GpuSpec& spec) {
    return H::combine(std::move(hash), spec.graph, spec.scalars, spec.lanes, spec.kept_rank,
                      spec.folded_rank, spec.wide, spec.transposes, spec.columns_are_folded,
                      spec.merges, spec.finish, spec.output);
  }
};

// Where things are among the parameter's 64-bit words.
class GpuParameter {
 public:
  enum Word : std::uint8_t {
    kUnits,
    kColumns,
    // So many groups at the start of each row take vector accesses.
    kWholeGroups,
    // A lane's column is group * kGroupStep + lane * kLaneStep. Folded columns are neighbours.
    kGroupStep,
    kLaneStep,
    // The address of a word that becomes 1 if an op meets its integer_fault.
    kFault,

    kSteps,  // The size of the folded axes.
    kTeamBits,
    kDivisor,  // Of a mean, as a float64.
    // Between the results of two parts, in elements; and from a value to its position, in bytes.
    kPartStride,
    kPositionsOffset,
  };

  explicit GpuParameter(const GpuSpec& spec)
      : first_origin_(spec.folds() ? kPositionsOffset + 1 : kFault + 1),
        arrays_(spec.arrays()),
        rank_(spec.rank()) {}

  // Whether n / extent is (mulhi(n, multiplier) + n) >> shift. Those two don't fit at every rank.
  bool has_multipliers() const { return rank_ <= 16; }

  std::size_t origin(std::size_t array) const { return first_origin_ + array; }
  // In bytes.
  std::size_t stride(std::size_t axis, std::size_t array) const {
    return origin(arrays_) + (axis * (arrays_ + (has_multipliers() ? 3 : 1))) + array;
  }
  // The columns count in groups, here and in kUnits or kSteps.
  std::size_t extent(std::size_t axis) const { return stride(axis, arrays_); }
  std::size_t multiplier(std::size_t axis) const { return extent(axis) + 1; }
  std::size_t shift(std::size_t axis) const { return extent(axis) + 2; }
  std::size_t words() const { return stride(rank_, 0); }

 private:
  std::size_t first_origin_;
  std::size_t arrays_;
  std::size_t rank_;
};

}  // namespace opchain::daemon
