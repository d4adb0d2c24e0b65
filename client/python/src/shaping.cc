// The functions that make tensors, and those that rearrange or index them.
#include <nanobind/stl/pair.h>

#include "client/python/src/function.h"
#include "client/python/src/module.h"
#include "client/src/graph/numbers.h"
#include "client/src/ops/compose.h"

namespace opchain::python {
namespace {

using namespace nb::literals;
using detail::dims;
using std::int64_t;
using std::optional;

// The Tensor that a view is of.
nb::object viewed(Call& call, TensorLike x) {
  call.see(x.object);
  if (Array::of(x.object) != nullptr) return nb::borrow(x.object);
  Tensor uploaded = call.tensor(x.object);
  return call.result(std::move(uploaded)).object;
}

TensorObject view(std::string_view op, TensorLike x, const Attributes& attributes,
                  optional<bool> copy = {}) {
  Call call;
  return Array::view(viewed(call, x), op, attributes, copy);
}

void bind_views(nb::module_& module) {
  module.def(
      "reshape",
      [](TensorLike x, const Integers& shape, optional<bool> copy) {
        return view("reshape", x, {.shape = dims(shape.values)}, copy);
      },
      "x"_a, "shape"_a, nb::kw_only(), "copy"_a = nb::none(),
      "The same elements in another shape, as a view where NumPy's is. One extent may be -1.");
  module.def(
      "permute_dims",
      [](TensorLike x, const Integers& axes) {
        return view("permute_dims", x, {.axes = dims(axes.values)});
      },
      "x"_a, "axes"_a, "A view with the axes in another order.");
  module.def(
      "matrix_transpose", [](TensorLike x) { return view("matrix_transpose", x, {}); }, "x"_a,
      "A view with the last two axes swapped.");
  module.def(
      "moveaxis",
      [](TensorLike x, const Integers& source, const Integers& destination) {
        Call call;
        const nb::object self = viewed(call, x);
        const Shape order =
            detail::moveaxis_order(Array::of(self)->read(), source.values, destination.values);
        return Array::view(self, "permute_dims", {.axes = dims(order)});
      },
      "x"_a, "source"_a, "destination"_a, "A view with some axes in new places.");
  module.def(
      "broadcast_to",
      [](TensorLike x, const Integers& shape) {
        return view("broadcast_to", x, {.shape = dims(shape.values)});
      },
      "x"_a, "shape"_a, "A read-only view that repeats x to fill `shape`.");
  module.def(
      "expand_dims",
      [](TensorLike x, int64_t axis) { return view("expand_dims", x, {.axes = Dims{axis}}); },
      "x"_a, "axis"_a = 0, "A view with a new axis of size 1.");
  module.def(
      "squeeze",
      [](TensorLike x, const Integers& axis) {
        return view("squeeze", x, {.axes = dims(axis.values)});
      },
      "x"_a, "axis"_a, "A view without these axes of size 1.");
  module.def(
      "flip", [](TensorLike x, const Axes& axis) { return view("flip", x, {.axes = dims(axis)}); },
      "x"_a, "axis"_a = nb::none(), "A view with these axes reversed, or all of them.");
}

// A traced number must fit the dtype, as any other must.
TensorObject convert_to(TensorLike x, DType dtype) {
  Call call;
  call.see(x.object);
  Array* const array = Array::of(x.object);
  const Tensor given = array != nullptr ? array->read() : call.tensor(x.object);
  return call.result(detail::as_number(detail::converted(given, dtype), false));
}

Tensor full_of(const Shape& shape, nb::handle value, optional<DType> dtype, const Device& device) {
  if (Array* const array = Array::of(value); array != nullptr && detail::tracing()) {
    const Tensor given = array->read();
    return copy(broadcast_to(astype(given, dtype.value_or(given.dtype())), shape));
  }
  const std::optional<Scalar> scalar = as_scalar(value);
  if (!scalar) {
    throw invalid(Cause::kDType, "full: the value must be a number of up to 64 bits").error();
  }
  return full(shape, *scalar, dtype.value_or(dtype_of(*scalar)), device);
}

void bind_creation(nb::module_& module) {
  const auto dtype = "dtype"_a = nb::none();
  const auto device = "device"_a = nb::none();
  const auto filled = [&]<bool kValue>(const char* name, const char* doc) {
    define(
        module, name,
        +[](const Shape& shape, optional<DType> dtype, const Device& device) {
          return full(shape, kValue, dtype.value_or(DType::kFloat64), device);
        },
        "shape"_a, dtype, nb::kw_only(), device, doc);
    define(
        module, (std::string(name) + "_like").c_str(),
        +[](const Tensor& x, optional<DType> dtype, const Device& device) {
          return full(x.shape(), kValue, dtype.value_or(x.dtype()), device);
        },
        "x"_a, dtype, nb::kw_only(), device, doc);
  };
  filled.operator()<false>("zeros", "A tensor of zeros.");
  filled.operator()<true>("ones", "A tensor of ones.");
  filled.operator()<false>("empty", "A tensor to write to. It starts as zeros.");
  define(
      module, "full",
      +[](const Shape& shape, TensorLike value, optional<DType> dtype, const Device& device) {
        return full_of(shape, value.object, dtype, device);
      },
      "shape"_a, "fill_value"_a, dtype, nb::kw_only(), device, "A tensor of one value.");
  define(
      module, "full_like",
      +[](const Tensor& x, TensorLike value, optional<DType> dtype, const Device& device) {
        return full_of(x.shape(), value.object, dtype.value_or(x.dtype()), device);
      },
      "x"_a, "fill_value"_a, dtype, nb::kw_only(), device, "A tensor of one value.");
  define(
      module, "arange",
      +[](Scalar start, optional<Scalar> stop, Scalar step, optional<DType> dtype,
          const Device& device) {
        const Scalar first = stop ? start : 0;
        return dtype ? arange(first, stop.value_or(start), step, *dtype, device)
                     : arange(first, stop.value_or(start), step, device);
      },
      "start"_a, "stop"_a = nb::none(), "step"_a = 1, nb::kw_only(), dtype, device,
      "Evenly spaced values from `start`, or 0, up to but without `stop`.");
  define(
      module, "linspace",
      +[](Scalar start, Scalar stop, int64_t count, optional<DType> dtype, const Device& device,
          bool endpoint) {
        return linspace(start, stop, count, dtype.value_or(DType::kFloat64), device, endpoint);
      },
      "start"_a, "stop"_a, "num"_a, nb::kw_only(), dtype, device, "endpoint"_a = true,
      "So many evenly spaced values from `start` to `stop`.");
  define(
      module, "eye",
      +[](int64_t rows, optional<int64_t> columns, int64_t k, optional<DType> dtype,
          const Device& device) {
        return eye(rows, columns.value_or(rows), k, dtype.value_or(DType::kFloat64), device);
      },
      "n_rows"_a, "n_cols"_a = nb::none(), "k"_a = 0, nb::kw_only(), dtype, device,
      "A matrix with ones on diagonal k.");
  define(module, "tril", tril, "x"_a, "k"_a = 0, "Each matrix with zeros above diagonal k.");
  define(module, "triu", triu, "x"_a, "k"_a = 0, "Each matrix with zeros below diagonal k.");
  define(module, "_grid", meshgrid, "vectors"_a, "cartesian"_a);
  module.def("_convert", convert_to, "x"_a, "dtype"_a);
  module.def("_promote", [](const std::vector<DType>& dtypes) {
    Promotion promotion;
    for (const DType each : dtypes) promotion.add(each);
    return promotion.result();
  });
}

void bind_rearranging(nb::module_& module) {
  define(module, "concat", concat, "arrays"_a, "axis"_a.none() = 0,
         "Joins tensors along an axis, or with None their flattened elements.");
  define(module, "stack", stack, "arrays"_a, "axis"_a = 0, "Joins tensors along a new axis.");
  define(module, "roll", roll, "x"_a, "shift"_a, "axis"_a = nb::none(),
         "Moves elements along axes, and those that fall off to the other end.");
  define(module, "tile", tile, "x"_a, "repetitions"_a, "Repeats all of x along each axis.");
  define(
      module, "repeat",
      +[](const Tensor& x, Operand repeats, optional<int64_t> axis) {
        if (const Tensor* const counts = detail::Access::tensor(repeats))
          return repeat(x, *counts, axis);
        const Scalar& count = detail::Access::scalar(repeats);
        if (kind_of(count) == Kind::kReal) {
          detail::check("repeat", x, invalid(Cause::kDType, "the count must be an integer"));
        }
        return repeat(x, convert<int64_t>(count), axis);
      },
      "x"_a, "repeats"_a, "axis"_a = nb::none(), "Repeats each element so many times.");
  define(
      module, "_padded",
      +[](const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& widths, int mode,
          Scalar value) { return pad(x, widths, static_cast<PadMode>(mode), value); },
      "x"_a, "widths"_a, "mode"_a, "value"_a);
}

void bind_indexing(nb::module_& module) {
  define(module, "take", take, "x"_a, "indices"_a, "axis"_a = nb::none(),
         "The slices at `indices` along an axis, which only a vector needn't name.");
  define(module, "take_along_axis", take_along_axis, "x"_a, "indices"_a, "axis"_a = -1,
         "For each line along `axis`, the elements at that line's indices.");
  define(module, "nonzero", nonzero, "x"_a,
         "The indices of the nonzero elements, one tensor for each axis.");
  define(module, "dynamic_slice", dynamic_slice, "x"_a, "start"_a, "size"_a, "axis"_a = 0,
         "`size` elements from `start` on, which may be a tensor that hasn't been computed yet.");
  define(module, "dynamic_update_slice", dynamic_update_slice, "x"_a, "values"_a, "start"_a,
         "axis"_a = 0,
         "A tensor like x, with `values` from `start` on. It is made in place if x is then "
         "dropped, as in `x = dynamic_update_slice(x, ...)`.");
  define(
      module, "scatter",
      +[](const Tensor& x, const Tensor& indices, Operand values, int64_t axis) {
        return scatter(x, {indices}, values, axis);
      },
      "x"_a, "indices"_a, "values"_a, "axis"_a = 0,
      "A tensor like x, with `values` where take() would read. Of several, the last wins.");
  define(
      module, "scatter_add",
      +[](const Tensor& x, const Tensor& indices, Operand values, int64_t axis) {
        return scatter_add(x, {indices}, values, axis);
      },
      "x"_a, "indices"_a, "values"_a, "axis"_a = 0,
      "A tensor like x, with `values` added where take() would read, as by numpy.add.at().");
  define(module, "scatter_along_axis", scatter_along_axis, "x"_a, "indices"_a, "values"_a,
         "axis"_a = -1, nb::kw_only(), "add"_a = false,
         "A tensor like x, with `values` put or added where take_along_axis() would read.");
}

}  // namespace

void bind_shaping(nb::module_& module) {
  bind_views(module);
  bind_creation(module);
  bind_rearranging(module);
  bind_indexing(module);
}

}  // namespace opchain::python
