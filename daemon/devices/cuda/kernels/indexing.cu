// take and the scatters. Indices are all checked before any is followed.
#include "daemon/devices/cuda/kernels/elements.cuh"

namespace opchain::daemon::cuda::kernels {
namespace {

using Word = unsigned long long;  // As the atomics spell it.

__device__ bool has_failed(const Selection& selection) {
  const uint64_t bad = *selection.places.first_bad;
  if (bad == Places::kNoneBad) return false;
  if (thread_number() == 0) {
    selection.fault->details[0] = selection.places.places[bad % (Word{1} << Places::kNumberShift)];
    selection.fault->details[1] = bad >> Places::kNumberShift;
    selection.fault->raised = 1;
  }
  return true;
}

// A row-major position of the selection.
struct Element {
  int64_t outer;
  int64_t index;
  int64_t within;

  __device__ Element(const Selection& selection, int64_t position) {
    within = split(position, selection.slice_size);
    index = split(position, selection.places.count);
    outer = position;
  }

  __device__ std::byte* address(const Selection& selection, int64_t place) const {
    return selection.x + offset_of(selection.outer, outer) + offset_of(selection.indexed, place) +
           offset_of(selection.slice, within);
  }

  // Of the value that goes with another index.
  __device__ int64_t value_offset(const Scatter& p, int64_t other) const {
    const int64_t slice = (outer * p.selection.places.count) + other;
    return offset_of(p.layout, (slice * p.selection.slice_size) + within);
  }
};

__device__ int64_t index_at(const Scatter& p, int64_t rank) {
  return p.order != nullptr ? p.order[rank] : rank;
}

__device__ int64_t place_at(const Scatter& p, int64_t rank) {
  return p.selection.places.places[index_at(p, rank)];
}

// The first rank after `first` that has another place.
__device__ int64_t end_of_run(const Scatter& p, int64_t first, int64_t place) {
  const auto within = [&](int64_t rank) {
    return rank < p.selection.places.count && place_at(p, rank) == place;
  };
  int64_t step = 1;
  for (; within(first + step); step *= 2) first += step;
  for (step /= 2; step > 0; step /= 2) first += within(first + step) ? step : 0;
  return first + 1;
}

// One thread adds all values for an element, in the order of their indices, and rounds each time.
template <class T>
__device__ void add_run(const Scatter& p, const Element& element, int64_t place) {
  constexpr int kAhead = 4;  // Loads that are in flight together.
  const Elements target{element.address(p.selection, place), p.values.dtype, p.values.item};
  const int64_t end = end_of_run(p, element.index, place);
  T sum = load<T>(target, 0);
  for (int64_t rank = element.index; rank < end; rank += kAhead) {
    T values[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (rank + i >= end) break;
      values[i] = load<T>(p.values, element.value_offset(p, index_at(p, rank + i)));
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (rank + i >= end) break;
      sum += values[i];
      if constexpr (std::is_same_v<T, float>) {
        if (target.dtype == DType::kFloat16) sum = __half2float(__float2half_rn(sum));
        if (target.dtype == DType::kBFloat16) sum = __bfloat162float(__float2bfloat16_rn(sum));
      }
    }
  }
  store(target, 0, sum);
}

}  // namespace

OPCHAIN_KERNEL(resolve, Resolve) {
  // An earlier tensor's bad index must stay where it is.
  if (p.number > 0 && *p.places.first_bad >> Places::kNumberShift < p.number) return;
  for (int64_t i = thread_number(); i < p.places.count; i += thread_count()) {
    const auto given = static_cast<int64_t>(load<uint64_t>(p.indices, offset_of(p.layout, i)));
    const int64_t index = given < 0 && is_signed(p.indices.dtype) ? given + p.extent : given;
    if (index < 0 || index >= p.extent) {
      p.places.places[i] = given;
      atomicMin(reinterpret_cast<Word*>(p.places.first_bad),
                (static_cast<Word>(p.number) << Places::kNumberShift) | i);
      return;
    }
    p.places.places[i] = (p.number > 0 ? p.places.places[i] * p.extent : 0) + index;
  }
}

OPCHAIN_KERNEL(gather, Gather) {
  if (has_failed(p.selection)) return;
  for (int64_t i = thread_number(); i < p.selection.count; i += thread_count()) {
    const Element element(p.selection, i);
    copy_unit(element.address(p.selection, p.selection.places.places[element.index]),
              p.out + (i * p.unit), p.unit);
  }
}

// An Element's index is a rank in `order` here, so that equal places are neighbours.
OPCHAIN_KERNEL(scatter, Scatter) {
  if (has_failed(p.selection)) return;
  const DType dtype = p.values.dtype;
  const int item = p.values.item;
  for (int64_t i = thread_number(); i < p.selection.count; i += thread_count()) {
    const Element element(p.selection, i);
    const int64_t rank = element.index;
    const int64_t place = place_at(p, rank);
    if (p.adds == 0) {
      if (rank + 1 < p.selection.places.count && place_at(p, rank + 1) == place) continue;
      copy_unit(p.values.data + element.value_offset(p, index_at(p, rank)),
                element.address(p.selection, place), item);
    } else if (dtype < DType::kFloat16 && item >= 4) {
      const uint64_t value = load_bits(p.values.data + element.value_offset(p, rank), item);
      std::byte* const target = element.address(p.selection, place);
      if (item == 4) {
        atomicAdd(&as<uint32_t>(target), static_cast<uint32_t>(value));
      } else {
        atomicAdd(&as<Word>(target), value);
      }
    } else if (rank > 0 && place_at(p, rank - 1) == place) {
      continue;
    } else if (dtype < DType::kFloat16) {
      add_run<uint64_t>(p, element, place);
    } else if (dtype == DType::kFloat64) {
      add_run<double>(p, element, place);
    } else {
      add_run<float>(p, element, place);
    }
  }
}

}  // namespace opchain::daemon::cuda::kernels
