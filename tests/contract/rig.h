// Runs ops on a device as the runtime would, and makes and reads their operands.
#pragma once

#include <catch2/catch.hpp>
#include <functional>
#include <future>
#include <memory>
#include <random>
#include <vector>

#include "core/ops/promotion.h"
#include "daemon/devices/device.h"

namespace opchain::testing {

// Holds every value of every dtype exactly.
using Number = long double;
using Numbers = std::vector<Number>;

inline constexpr auto kNaN = std::numeric_limits<Number>::quiet_NaN();
inline constexpr auto kInfinity = std::numeric_limits<Number>::infinity();

std::vector<DType> all_dtypes();

// What astype makes of `value`, which came from a dtype of kind `from`.
Number cast(Number value, Kind from, DType to);

// Equal, with the sign of zero, or both NaN.
bool same(Number a, Number b);
bool same(const Numbers& a, const Numbers& b);

struct Array : TensorView {
  std::shared_ptr<std::byte> memory;

  // In row-major order.
  Numbers numbers() const;
  std::vector<std::byte> bits() const;
};

// Dense, and ending where an unreadable page begins, so that a kernel that overruns it crashes.
Array allocate(const TensorSpec& spec);
Array array(DType dtype, const Dims& shape, const Numbers& values);
inline Array array(DType dtype, const Numbers& values) {
  return array(dtype, {std::ssize(values)}, values);
}
// Applies a view op, which must not need a copy.
Array view(std::string_view op, const Array& input, const Attributes& attributes = {});

// Draws operands. A test that fails does so again, as the seed is fixed.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  // From `low` to `high`, both included.
  std::int64_t between(std::int64_t low, std::int64_t high);
  template <class T>
  T pick(const std::vector<T>& options) {
    return options[between(0, std::ssize(options) - 1)];
  }

  // Extents near the vector widths, with at most `max_size` elements in all.
  Dims shape(std::int64_t rank, std::int64_t max_size);
  // Ordinary values, and the extremes and special values of the dtype.
  Number any_value(DType dtype);
  // Whole numbers that add and multiply exactly.
  Number small_value(DType dtype) {
    return cast(between(is_unsigned(dtype) ? 0 : -3, 3), Kind::kInteger, dtype);
  }

  // Dense, or with its axes permuted, stepped, reversed and broadcast.
  Array strided(const TensorSpec& spec, const std::function<Number()>& value);

 private:
  std::mt19937_64 engine_;
};

// An op that has been enqueued. Null inputs are scalars.
class Pending final : public daemon::Event {
 public:
  Pending(daemon::Stream& stream, std::string_view op, const std::vector<const Array*>& inputs,
          Attributes attributes = {}, const Array* into = nullptr);
  ~Pending();

  void signal(Status status) override;
  bool ended_inline() const { return ended_inline_; }
  bool ended() const;
  Result<Array> wait();

  std::atomic<bool> abandoned = false;

 private:
  Attributes attributes_;
  std::vector<const TensorView*> inputs_;
  Array output_;
  std::promise<Status> promise_;
  std::shared_future<Status> status_ = promise_.get_future();
  bool ended_inline_ = false;
};

struct Rig {
  explicit Rig(std::unique_ptr<daemon::Device> owned) : device(std::move(owned)) {}

  Result<Array> attempt(std::string_view op, const std::vector<const Array*>& inputs,
                        const Attributes& attributes = {}) {
    return Pending(*stream, op, inputs, attributes).wait();
  }
  Array run(std::string_view op, const std::vector<const Array*>& inputs,
            const Attributes& attributes = {}) {
    return attempt(op, inputs, attributes).value_or_throw();
  }

  std::unique_ptr<daemon::Device> device;
  std::unique_ptr<daemon::Stream> stream = device->make_stream();
};

// Each implementation of Device, by name. A new one is added here, and gets the whole suite.
std::vector<std::string> device_names();
std::unique_ptr<daemon::Device> make_device(const std::string& name);

// The index of a row-major position.
Dims unravel(std::int64_t position, const Dims& shape);
// The row-major position of an index into a shape that `shape` broadcasts to.
std::int64_t ravel(std::span<const std::int64_t> index, std::span<const std::int64_t> shape);

}  // namespace opchain::testing

// Runs the rest of the test case once for each device, with `rig` on it.
#define ON_EACH_DEVICE(rig)                                                                 \
  const std::string device_name = GENERATE(from_range(::opchain::testing::device_names())); \
  CAPTURE(device_name);                                                                     \
  ::opchain::testing::Rig rig(::opchain::testing::make_device(device_name))
