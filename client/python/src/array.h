// opchain.Tensor: NumPy's mutable arrays and their views, on top of immutable tensors.
#pragma once

#include <absl/functional/function_ref.h>

#include <boost/intrusive/list.hpp>
#include <functional>
#include <thread>

#include "client/python/src/casters.h"
#include "client/src/graph/trace.h"

namespace opchain::python {

// An array is either a base, which owns a tensor, or a window on a base's row-major elements. A
// write gives the base a new tensor, and its views look again when they are next read.
//
// The GIL guards it. Every function that may issue an op needs a Call.
class Array {
 public:
  // `row_major` says whether NumPy's array would certainly be so.
  Array(Tensor value, bool row_major)
      : value_(std::move(value)), row_major_(row_major), trace_(current_trace()) {}
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;

  static TensorObject make(Tensor value, bool row_major);
  // Null for any other object.
  static Array* of(nb::handle object) {
    return Py_TYPE(object.ptr()) == type ? nb::inst_ptr<Array>(object) : nullptr;
  }
  static inline PyTypeObject* type = nullptr;

  Tensor read() {
    return view_ == nullptr && !written() && current_trace() == 0 ? value_ : read_slowly();
  }
  TensorSpec spec();
  bool is_view() const { return view_ != nullptr; }
  // Whether NumPy's array would certainly be row-major with no gaps.
  bool contiguous() const { return row_major() && (view_ == nullptr || view_->window.dense()); }
  Device device();
  bool row_major() const { return view_ == nullptr ? row_major_ : view_->row_major; }

  // A view op of the registry. `copy` is as in the standard's reshape.
  static TensorObject view(nb::handle self, std::string_view op, const Attributes& attributes,
                           std::optional<bool> copy = {});

  // The value of `source`, to be written into this array. If it is a smaller part of the same base
  // it is a copy, as otherwise all of the base would be copied to keep it from changing.
  Tensor apart(nb::handle source, Tensor value);
  // self[index] = source, for a basic index. `given` is the source's value.
  void assign(const Index& index, nb::handle source, Tensor given);
  // As opchain::scatter().
  void scatter(const std::vector<Tensor>& indices, const Tensor& values, std::int64_t axis);
  // Replaces all elements with change(elements), which has the same spec. It may take them over,
  // in the last op that it issues.
  void modify(absl::FunctionRef<Tensor(Tensor&&)> change);
  // The same for several arrays with distinct bases. `change` replaces each tensor where it is.
  static void modify_all(std::span<Array* const> arrays,
                         absl::FunctionRef<void(std::span<Tensor* const>)> change);

  // For what a key with traced numbers selects. That is a view in NumPy, and here a base which is
  // kept in step with `parent`: `get` reads it from there, and `put` writes it back.
  void follow(nb::handle parent, std::function<Tensor()> get, std::function<void()> put);

  // While a function is traced, that of an older array is its shadow.
  Array& base();

  // For tracing, during which only the trace's own arrays can be written.
  void belong_to(std::uint64_t trace) { trace_ = trace; }
  bool older_than(std::uint64_t trace) const { return trace_ < trace; }
  void freeze() { frozen_ = true; }
  bool ever_written() const { return writes_ > 0; }
  bool is_traced() { return detail::Access::state(base().value_)->trace != 0; }

 private:
  using Hook =
      boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  struct View {
    struct Link : Hook {
      // While it is set, the link is in its base's list. A write empties it, so as to be in place.
      Tensor cache;
    };

    nb::object base;
    // Of bytes, as if the base's elements were single bytes at imaginary_origin().
    TensorView window;
    DType dtype;
    bool writable;
    bool row_major;
    Link link;
  };

  struct Follower : Hook {
    Array* array;
    nb::object parent;
    std::function<Tensor()> get;
    std::function<void()> put;
    bool stale = false;
  };

  class Writing;

  static std::uint64_t current_trace() {
    const detail::Trace* const trace = detail::Trace::current();
    return trace == nullptr ? 0 : trace->serial();
  }
  bool written() const { return writer_.load(std::memory_order_relaxed) != std::thread::id(); }
  void wait_for_writer() const;
  Tensor read_slowly();
  void forget_views();
  // These two are a base's, after a write.
  void spread();
  void outdate_followers();
  // A base's, before its tensor is used.
  void catch_up();
  TensorView window();
  // Replaces all of the base's tensor.
  void write(absl::FunctionRef<Tensor(Tensor&&)> change);
  void write_window(const TensorView& window, Operand values);

  // These are a base's.
  Tensor value_;
  bool row_major_;
  bool frozen_ = false;
  // Set while an op that takes `value_` over waits for credit, without the GIL.
  std::atomic<std::thread::id> writer_;
  std::uint64_t writes_ = 0;
  boost::intrusive::list<View::Link, boost::intrusive::constant_time_size<false>> views_;
  boost::intrusive::list<Follower, boost::intrusive::constant_time_size<false>> followers_;
  // Each is shared with a reshape that NumPy may have made as a view or as a copy.
  std::vector<std::shared_ptr<void>> doubts_;

  std::unique_ptr<View> view_;
  std::unique_ptr<Follower> follower_;
  // The serial of the trace in which it was made, or 0.
  std::uint64_t trace_;
};

// As NumPy treats values that have more dimensions than what they are assigned to.
Tensor without_leading_ones(Tensor values, std::size_t rank);

}  // namespace opchain::python
