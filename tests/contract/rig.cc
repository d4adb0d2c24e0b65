#include "tests/contract/rig.h"

#include <sys/mman.h>

#include <cstring>
#include <numeric>

#include "core/dispatch.h"
#include "daemon/devices/cpu/cpu_device.h"
#include "daemon/devices/cuda/cuda_devices.h"
#include "tests/contract/mirrored_device.h"
#include "tests/support/delayed_device.h"
#include "tests/support/device_under_test.h"

namespace opchain::testing {
namespace {

template <class T>
Number to_number(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else {
    return static_cast<float>(value);
  }
}

Inferred checked_infer(const OpDef& op, const Attributes& attributes,
                       const std::vector<const TensorSpec*>& inputs) {
  Inferred inferred;
  infer(op, attributes, inputs, inferred).throw_if_failed();
  return inferred;
}

}  // namespace

std::vector<std::string> device_names() {
  if (on_gpu()) return {"cuda"};
  return {"cpu", "delayed"};
}

std::unique_ptr<daemon::Device> make_device(const std::string& name) {
  if (name == "cuda") {
    return make_mirrored_device(
        std::move(daemon::find_cuda_devices({0}, {}).value_or_throw().devices[0]));
  }
  auto cpu = daemon::make_cpu_device({2});
  return name == "cpu" ? std::move(cpu) : make_delayed_device(std::move(cpu), 1);
}

std::vector<DType> all_dtypes() {
  std::vector<DType> all;
  for (int i = 1; i <= static_cast<int>(DType::kFloat64); ++i) all.push_back(static_cast<DType>(i));
  return all;
}

Number cast(Number value, Kind from, DType to) {
  return dispatch(to, [&]<class T>(std::type_identity<T>) {
    if (from == Kind::kReal) return to_number(convert<T>(value));
    return to_number(value < 0 ? convert<T>(static_cast<std::int64_t>(value))
                               : convert<T>(static_cast<std::uint64_t>(value)));
  });
}

bool same(Number a, Number b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

bool same(const Numbers& a, const Numbers& b) {
  return std::ranges::equal(a, b, [](Number x, Number y) { return same(x, y); });
}

std::vector<std::byte> Array::bits() const {
  std::vector<std::byte> dense(bytes());
  copy_elements(*this, 0, size(), dense.data());
  return dense;
}

Numbers Array::numbers() const {
  const std::vector<std::byte> dense = bits();
  Numbers values(size());
  dispatch(dtype, [&]<class T>(std::type_identity<T>) {
    const auto* items = reinterpret_cast<const T*>(dense.data());
    std::transform(items, items + values.size(), values.begin(), to_number<T>);
  });
  return values;
}

Array allocate(const TensorSpec& spec) {
  constexpr std::size_t kPage = 4096;
  const std::size_t usable = (spec.bytes() + kPage - 1) / kPage * kPage;
  void* start = mmap(nullptr, usable + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start, usable, PROT_READ | PROT_WRITE) != 0)
    throw std::bad_alloc();
  const std::shared_ptr<std::byte> memory(static_cast<std::byte*>(start),
                                          [=](void*) { munmap(start, usable + kPage); });
  // Not zeros, so that an element left unwritten shows.
  std::memset(start, 0x5a, usable);
  return {dense_view(spec, memory.get() + usable - spec.bytes()), memory};
}

Array array(DType dtype, const Dims& shape, const Numbers& values) {
  Array result = allocate({dtype, shape});
  check_invariant(std::ssize(values) == result.size(), "there is a value for each element");
  dispatch(dtype, [&]<class T>(std::type_identity<T>) {
    std::ranges::transform(values, reinterpret_cast<T*>(result.data), convert<T, Number>);
  });
  return result;
}

Array view(std::string_view op, const Array& input, const Attributes& attributes) {
  const Inferred inferred = checked_infer(*find_op(op), attributes, {&input});
  return {make_view(*find_op(op), attributes, input, inferred.output).value(), input.memory};
}

std::int64_t Random::between(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(engine_() % (high - low + 1));
}

Dims Random::shape(std::int64_t rank, std::int64_t max_size) {
  Dims extents;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    extents.push_back(
        std::min(max_size, pick<std::int64_t>({1, 2, 3, 5, 8, 15, 16, 17, 33, 64, 65, 131})));
    max_size /= extents.back();
  }
  std::ranges::shuffle(extents, engine_);
  return extents;
}

Number Random::any_value(DType dtype) {
  const Number huge = std::ldexp(1.0L, static_cast<int>(between(0, 66)));
  if (kind_of(dtype) != Kind::kReal) {
    const auto special = pick<Number>({-kInfinity, kInfinity, -1, huge, -huge, huge - 1});
    return cast(between(0, 2) == 0 ? special : between(-9, 40), Kind::kReal, dtype);
  }
  const auto special =
      pick<Number>({kNaN, -kInfinity, kInfinity, 0.0L, -0.0L, 1, huge, -huge, 1 / huge});
  return cast(between(0, 3) == 0 ? special : between(-99'999, 99'999) / 7000.0L, Kind::kReal,
              dtype);
}

Array Random::strided(const TensorSpec& spec, const std::function<Number()>& value) {
  const bool dense = between(0, 2) == 0;
  Dims order(spec.shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (!dense && between(0, 1) == 0) std::ranges::shuffle(order, engine_);

  Dims strides(order.size());
  std::int64_t size = 1;
  std::int64_t origin = 0;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const std::int64_t step = dense ? 1 : pick<std::int64_t>({1, 1, 1, 1, -1, 2, -2, 0});
    const std::int64_t span = std::abs(step) * std::max<std::int64_t>(spec.shape[*axis] - 1, 0);
    strides[*axis] = step * size;
    if (step < 0) origin += span * size;
    size *= span + 1;
  }
  Numbers values(size);
  std::ranges::generate(values, value);
  const Array whole = array(spec.dtype, values);
  return {{spec, strides, whole.data + (origin * item_size(spec.dtype))}, whole.memory};
}

Pending::Pending(daemon::Stream& stream, std::string_view op,
                 const std::vector<const Array*>& inputs, Attributes attributes, const Array* into)
    : attributes_(std::move(attributes)), inputs_(inputs.begin(), inputs.end()) {
  const Inferred inferred =
      checked_infer(*find_op(op), attributes_, {inputs.begin(), inputs.end()});
  output_ = into != nullptr ? *into : allocate(inferred.output);
  auto status = stream.enqueue(
      {*find_op(op), attributes_, inputs_, output_, inferred.compute, abandoned}, *this);
  ended_inline_ = status.has_value();
  if (status) promise_.set_value(std::move(*status));
}

Pending::~Pending() {
  abandoned = true;
  status_.wait();
}

// The waiter may destroy this object before set_value() returns.
void Pending::signal(Status status) {
  std::promise(std::move(promise_)).set_value(std::move(status));
}

bool Pending::ended() const {
  return status_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

Result<Array> Pending::wait() {
  check_invariant(status_.wait_for(std::chrono::minutes(2)) == std::future_status::ready,
                  "an op ends");
  if (!status_.get().ok()) return status_.get();
  return output_;
}

Dims unravel(std::int64_t position, const Dims& shape) {
  Dims index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return index;
}

std::int64_t ravel(std::span<const std::int64_t> index, std::span<const std::int64_t> shape) {
  index = index.last(shape.size());
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    position = (position * shape[axis]) + (index[axis] % shape[axis]);
  return position;
}

}  // namespace opchain::testing
