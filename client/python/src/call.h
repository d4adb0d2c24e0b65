// One call from Python into the library.
#pragma once

#include "client/python/src/array.h"
#include "client/src/caller.h"
#include "core/limits.h"
#include "core/ops/registry.h"

namespace opchain::detail {
class ChainOwner;
}

namespace opchain::python {

// An Operand that owns its tensor, since another thread may change an Array during a wait.
struct Value {
  operator Operand() const { return tensor ? Operand(tensor) : Operand(scalar); }

  Tensor tensor;
  Scalar scalar = false;
};

// While one exists, this thread's ops are in the scope of its context and carry the caller's line,
// and its waits release the GIL, answer signals and show a transfer's progress.
class Call final : private detail::Supervisor {
 public:
  Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  // For work that may be long without waiting, or that waits for a lock.
  template <class Work>
  auto without_gil(Work work) {
    const Released released(*this);
    return work();
  }

  // Every argument that may be a Tensor is seen before any is converted.
  void see(nb::handle argument) {
    if (Array* const array = Array::of(argument)) {
      if (first_ == nullptr) first_ = array;
      row_major_ = row_major_ && array->row_major();
    }
  }
  // For a call on behalf of a rank, whose device its arguments don't decide.
  void place(const Device& device) { place_ = device; }
  const std::optional<Device>& place() const { return place_; }
  // The place, or else that of the first Tensor seen, or else the default.
  Device device();
  // Anything that asarray() takes is uploaded to device().
  Tensor tensor(nb::handle argument);
  // The same, except that a number, traced or not, stays one. `typing` is that of the op that gets
  // it.
  Value value(nb::handle argument, Typing typing = Typing::kPromote);

  TensorObject result(Tensor tensor) const { return Array::make(std::move(tensor), row_major_); }
  bool row_major() const { return row_major_; }
  // Whether NumPy's result would be row-major, where that doesn't follow from the arguments.
  void set_row_major(bool row_major) { row_major_ = row_major; }

 private:
  class Released {
   public:
    explicit Released(Call& call);
    Released(const Released&) = delete;
    Released& operator=(const Released&) = delete;
    ~Released();

   private:
    Call* call_;  // Null if the GIL had been released already.
  };

  bool block(absl::FunctionRef<bool()> wait) override { return without_gil(wait); }
  void check(const detail::Progress& progress) override;
  Device default_device() override;
  void show();

  detail::Caller& caller_;
  const detail::Caller outer_caller_;
  nb::object scope_;
  detail::ChainOwner* outer_owner_ = nullptr;
  // Set while the GIL is released.
  PyThreadState* thread_ = nullptr;

  std::optional<Device> place_;
  Array* first_ = nullptr;
  bool row_major_ = true;

  // The latest news of a transfer. An upload that waits for credit has none.
  detail::Progress progress_;
  Time transfer_start_;
  Time next_showing_;
  bool shown_ = false;
};

// In a Call of its own.
inline TensorSpec spec_now(Array& array) {
  const Call call;
  return array.spec();
}

}  // namespace opchain::python
