// A handle on an immutable array that lives on a device.
#pragma once

#include <opchain/device.h>
#include <opchain/dtype.h>
#include <opchain/future.h>
#include <opchain/shape.h>

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

namespace opchain {
namespace detail {

struct TensorState;

// Where a fetch puts the elements. The library calls it from one thread at a time.
struct Receiver {
  virtual ~Receiver() = default;
  // May throw, which fails the fetch.
  virtual void begin(DType dtype, std::span<const std::int64_t> shape) = 0;
  // Whole elements, in order.
  virtual void append(std::span<const std::byte> bytes) = 0;

  // After begin(), in place of append(): where all may be put, or who may be given them as they
  // lie.
  using Adopter = std::function<void(std::shared_ptr<const std::byte>)>;
  virtual std::byte* destination() { return nullptr; }
  virtual Adopter adopter() { return nullptr; }
};

void require_dtype(DType actual, DType wanted);

inline std::size_t element_count(std::span<const std::int64_t> shape) {
  std::size_t count = 1;
  for (const std::int64_t extent : shape) count *= static_cast<std::size_t>(extent);
  return count;
}

template <Element T>
struct VectorReceiver final : FutureValue<std::vector<T>>, Receiver {
  using FutureValue<std::vector<T>>::FutureValue;

  void begin(DType dtype, std::span<const std::int64_t> shape) override {
    require_dtype(dtype, dtype_of<T>());
    this->value.template emplace<1>().reserve(element_count(shape));
  }
  void append(std::span<const std::byte> bytes) override {
    std::vector<T>& values = std::get<1>(this->value);
    if constexpr (std::same_as<T, bool>) {
      for (const std::byte byte : bytes) values.push_back(byte != std::byte{0});
    } else {
      const std::size_t held = values.size();
      values.resize(held + (bytes.size() / sizeof(T)));
      std::memcpy(static_cast<void*>(values.data() + held), bytes.data(), bytes.size());
    }
  }
};

}  // namespace detail

// A tensor's elements in the client's memory, in row-major order.
struct HostTensor {
  DType dtype = DType::kFloat64;
  Shape shape;
  std::shared_ptr<std::byte> data;
};

// The same, perhaps in the memory of a worker on this host. They then count against the session's
// quota until `data` is dropped, and stay readable whatever becomes of the worker.
struct HostView {
  DType dtype = DType::kFloat64;
  Shape shape;
  std::shared_ptr<const std::byte> data;
};

// The array may not have been computed yet, and may turn out to be a failure. It is freed when its
// last handle is dropped, once the ops that use it have run.
class Tensor {
 public:
  // An empty handle, to assign to. Any other use throws.
  Tensor() = default;
  explicit operator bool() const { return state_ != nullptr; }

  Device device() const;

  // These are known at once, except downstream of Device::load(), lookup() and ops whose shape
  // depends on data. There they wait for the worker, though not for this tensor's data, and throw
  // if the tensor has failed.
  DType dtype() const;
  Shape shape() const;
  std::size_t ndim() const;
  std::int64_t size() const;

  // A view by basic indexing: x[0], x[Slice{2, 5}], x[{kEllipsis, -1}].
  Tensor operator[](const Index& index) const;
  Tensor operator[](std::initializer_list<IndexEntry> index) const { return (*this)[Index(index)]; }
  Tensor operator[](std::int64_t position) const { return (*this)[Index{position}]; }
  Tensor operator[](const Slice& slice) const { return (*this)[Index{slice}]; }

  // The same values on `target`, moved straight from worker to worker.
  Tensor to_device(const Device& target) const;

  // The elements in row-major order. T must match the dtype exactly; astype() converts.
  template <Element T>
  Future<std::vector<T>> fetch() const {
    auto receiver = std::make_shared<detail::VectorReceiver<T>>(context());
    start_fetch(dtype_of<T>(), receiver, *receiver);
    return Future<std::vector<T>>(std::move(receiver));
  }
  // The same into `out`, which must have the tensor's size and last until the future resolves.
  template <Element T>
  Future<void> fetch(std::span<T> out) const {
    return fetch_into(dtype_of<T>(), std::as_writable_bytes(out));
  }
  // The same for a dtype that is known only at run time.
  Future<void> fetch_into(DType dtype, std::span<std::byte> out) const;
  // The same in whatever dtype the tensor has.
  Future<HostTensor> fetch() const;
  // The same without a copy, where that can be had.
  Future<HostView> fetch_view() const;
  // Waits for the only element.
  template <Element T>
  T item() const {
    T value{};
    fetch(std::span<T>(&value, 1)).get();
    return value;
  }

 private:
  friend detail::Access;

  const std::shared_ptr<detail::Context>& context() const;
  void start_fetch(std::optional<DType> dtype, std::shared_ptr<detail::FutureState> future,
                   detail::Receiver& receiver) const;

  std::shared_ptr<detail::TensorState> state_;
};

// Copies row-major, native-endian elements to `device`. The copy has been taken on return.
Tensor from_bytes(std::span<const std::byte> bytes, DType dtype, const Shape& shape,
                  const Device& device);

// The same from any range of numbers, whose type gives the dtype.
template <class Range, Element T = typename Range::value_type>
Tensor asarray(const Range& values, const Shape& shape, const Device& device) {
  if constexpr (requires { std::span<const T>(values); }) {
    return from_bytes(std::as_bytes(std::span<const T>(values)), dtype_of<T>(), shape, device);
  } else {
    using Stored = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;
    const std::vector<Stored> copy(values.begin(), values.end());
    return from_bytes(std::as_bytes(std::span(copy)), dtype_of<T>(), shape, device);
  }
}

// With one dimension.
template <class Range, Element T = typename Range::value_type>
Tensor asarray(const Range& values, const Device& device) {
  return asarray(values, Shape{static_cast<std::int64_t>(values.size())}, device);
}

// Names the tensor on its worker for all clients, replacing any holder of that name. It then
// outlives this session, in memory, until it is unpublished or the worker exits.
Future<void> publish(const std::string& name, const Tensor& tensor);

}  // namespace opchain
