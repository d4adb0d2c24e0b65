// opchain.Future: any of the library's futures, with the step that makes its value Python's.
#pragma once

#include <functional>

#include "client/python/src/casters.h"
#include "client/src/tensor_state.h"

namespace opchain::python {

class AnyFuture {
 public:
  // `convert` gets the value, if there is one, and returns an object. `lent` is memory that the
  // library may write to until the future resolves.
  template <class T, class Convert>
  AnyFuture(Future<T> future, const Convert& convert, nb::object lent = {})
      : state_(detail::Access::state(future)), lent_(std::move(lent)) {
    take_ = [future = std::make_shared<Future<T>>(std::move(future)), convert]() -> nb::object {
      if constexpr (std::is_void_v<T>) {
        future->get();
        return convert();
      } else {
        return convert(future->get());
      }
    };
  }
  explicit AnyFuture(Future<void> future)
      : AnyFuture(std::move(future), [] { return nb::none(); }) {}
  AnyFuture(AnyFuture&&) = default;
  ~AnyFuture();

  detail::FutureState& state() const { return *state_; }
  bool wait(std::optional<double> timeout) const;
  nb::object result(std::optional<double> timeout);

 private:
  std::shared_ptr<detail::FutureState> state_;
  nb::object lent_;
  std::function<nb::object()> take_;
  nb::object result_;
};

}  // namespace opchain::python
