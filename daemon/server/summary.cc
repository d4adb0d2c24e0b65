#include "daemon/server/summary.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/dispatch.h"

namespace opchain::daemon {
namespace {

constexpr std::int64_t kPreviewElements = 16;
constexpr std::int64_t kBlockElements = 1024;
// Enough to be worth a trip to a GPU.
constexpr std::int64_t kBatchElements = 256 * kBlockElements;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
double to_double(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<double>(value);
  } else {
    return static_cast<float>(value);
  }
}

template <class T>
std::string to_text(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return fmt::format("{}", value);
  } else {
    // Five digits tell any two 16-bit floats apart.
    double rounded = 0;
    for (int digits = 1; digits <= 5; ++digits) {
      rounded = std::strtod(fmt::format("{:.{}g}", to_double(value), digits).c_str(), nullptr);
      if (T(rounded).bits == value.bits) break;
    }
    return fmt::format("{}", rounded);
  }
}

// Blocks are merged by Chan's formula, which loses no precision to a large mean.
struct Moments {
  void add(std::span<const double> block) {
    if (block.empty()) return;
    const auto size = static_cast<double>(block.size());
    double block_sum = 0;
    for (const double value : block) {
      block_sum += value;
      min = std::min(min, value);
      max = std::max(max, value);
    }
    const double block_mean = block_sum / size;
    for (const double value : block) squares += (value - block_mean) * (value - block_mean);
    if (count > 0)
      squares += std::pow(block_mean - (sum / count), 2) * count * size / (count + size);
    count += size;
    sum += block_sum;
  }

  double count = 0;
  double sum = 0;
  double squares = 0;
  double min = kInfinity;
  double max = -kInfinity;
};

template <class T>
Status summarize_as(const TensorView& tensor, const ElementReader& reader,
                    const std::atomic<bool>& abandoned, v1::InspectObjectResponse& out) {
  if (tensor.size() == 0) return {};
  const auto batch = std::make_unique<T[]>(std::min(tensor.size(), kBatchElements));
  const auto read = [&](const TensorView& view, std::int64_t first, std::int64_t most) {
    return reader(view, first, std::min(most, view.size() - first),
                  reinterpret_cast<std::byte*>(batch.get()));
  };
  OPCHAIN_RETURN_IF_FAILED(read(tensor, 0, kPreviewElements));
  for (std::int64_t n = 0; n < std::min(tensor.size(), kPreviewElements); ++n) {
    out.add_preview(to_text(batch[n]));
  }

  // A broadcast repeats every element equally often, however vast it is.
  TensorView distinct = tensor;
  for (std::size_t axis = 0; axis < distinct.shape.size(); ++axis) {
    if (distinct.strides[axis] == 0) distinct.shape[axis] = 1;
  }
  // A window that overlaps itself can be as vast, and gets no statistics then.
  std::int64_t reach = 1;
  for (std::size_t axis = 0; axis < distinct.shape.size(); ++axis) {
    reach += std::abs(distinct.strides[axis]) * (distinct.shape[axis] - 1);
  }
  if (distinct.size() / kBlockElements > reach) return {};
  const auto repeats = static_cast<std::uint64_t>(tensor.size() / distinct.size());

  Moments moments;
  std::vector<double> numbers;
  for (std::int64_t first = 0; first < distinct.size() && !abandoned; first += kBlockElements) {
    numbers.clear();
    const std::int64_t at = first % kBatchElements;
    if (at == 0) OPCHAIN_RETURN_IF_FAILED(read(distinct, first, kBatchElements));
    for (const T element :
         std::span(&batch[at], std::min(kBlockElements, distinct.size() - first))) {
      const double value = to_double(element);
      if (std::isinf(value)) out.set_infinite_count(out.infinite_count() + repeats);
      if (std::isnan(value)) {
        out.set_nan_count(out.nan_count() + repeats);
      } else {
        numbers.push_back(value);
      }
    }
    moments.add(numbers);
  }
  if (moments.count == 0) return {};
  auto& statistics = *out.mutable_statistics();
  statistics.set_min(moments.min);
  statistics.set_max(moments.max);
  statistics.set_mean(moments.sum / moments.count);
  statistics.set_standard_deviation(std::sqrt(moments.squares / moments.count));
  return {};
}

}  // namespace

Status summarize(const TensorView& tensor, const ElementReader& reader,
                 const std::atomic<bool>& abandoned, v1::InspectObjectResponse& out) {
  return dispatch(tensor.dtype, [&]<class T>(std::type_identity<T>) {
    return summarize_as<T>(tensor, reader, abandoned, out);
  });
}

}  // namespace opchain::daemon
