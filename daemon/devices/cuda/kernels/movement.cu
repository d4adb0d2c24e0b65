// Dense copies, and tensors from nothing.
#include "daemon/devices/cuda/kernels/elements.cuh"

namespace opchain::daemon::cuda::kernels {
namespace {

// As astype does it: to the nearest end of the range, and NaN to 0.
__device__ uint64_t saturate(double value, const Elements& to) {
  if (to.dtype == DType::kBool) return value != 0;
  if (value != value) return 0;
  const bool has_sign = is_signed(to.dtype);
  const uint64_t most = ~uint64_t{0} >> (64 - (8 * to.item) + has_sign);
  if (value >= static_cast<double>(most)) return most;
  if (!has_sign) return value <= 0 ? 0 : static_cast<uint64_t>(value);
  return value <= static_cast<double>(static_cast<int64_t>(~most)) ? ~most
                                                                   : static_cast<int64_t>(value);
}

}  // namespace

OPCHAIN_KERNEL(pack, Pack) {
  for (int64_t i = thread_number(); i < p.count; i += thread_count()) {
    copy_unit(p.source + offset_of(p.layout, p.first + i), p.out + (i * p.unit), p.unit);
  }
}

// Whole vectors, and the bytes on either side of them.
OPCHAIN_KERNEL(fill, Fill) {
  const auto start = reinterpret_cast<uint64_t>(p.out);
  const int64_t head = least(-start % 16, p.bytes);
  const int64_t vectors = (p.bytes - head) / 16;
  for (int64_t i = thread_number(); i < vectors; i += thread_count()) {
    as<ulonglong2>(p.out + head + (16 * i)) = {p.pattern, p.pattern};
  }
  const int64_t at = thread_number() + (thread_number() < head ? 0 : 16 * vectors);
  if (at < p.bytes) as<std::uint8_t>(p.out + at) = p.pattern >> (8 * ((start + at) % 8));
}

OPCHAIN_KERNEL(sequence, Sequence) {
  for (int64_t i = thread_number(); i < p.count; i += thread_count()) {
    uint64_t bits = p.start + (i * p.step);
    if (p.real != 0) {
      double value = __longlong_as_double(p.start) + (i * __longlong_as_double(p.step));
      if (i == p.pinned_at) value = __longlong_as_double(p.pinned_value);
      if (p.floors != 0) value = floor(value);
      bits =
          p.out.dtype >= DType::kFloat16 ? real_bits(value, p.out.dtype) : saturate(value, p.out);
    }
    store_bits(p.out.data + (i * p.stride), p.out.item, bits);
  }
}

}  // namespace opchain::daemon::cuda::kernels
