// Makes a Python function of a C++ one that takes and gives tensors.
#pragma once

#include "client/python/src/call.h"

namespace opchain::python {

// How a parameter of type T is declared to Python, and converted once the Call has begun.
template <class T>
struct Parameter {
  using Python = T;
  static void see(Call&, const Python&) {}
  static T convert(Call&, Python& value) { return std::move(value); }
};

template <>
struct Parameter<Tensor> {
  using Python = TensorLike;
  static void see(Call& call, Python value) { call.see(value.object); }
  static Tensor convert(Call& call, Python value) { return call.tensor(value.object); }
};

template <>
struct Parameter<Operand> : Parameter<Tensor> {
  static Value convert(Call& call, Python value) { return call.value(value.object); }
};

template <>
struct Parameter<std::optional<Tensor>> {
  using Python = std::optional<TensorLike>;
  static void see(Call& call, Python value) {
    if (value) call.see(value->object);
  }
  static std::optional<Tensor> convert(Call& call, Python value) {
    return value ? std::optional(call.tensor(value->object)) : std::nullopt;
  }
};

template <>
struct Parameter<std::vector<Tensor>> {
  using Python = std::vector<nb::typed<nb::object, TensorLike>>;
  static void see(Call& call, const Python& values) {
    for (const nb::handle value : values) call.see(value);
  }
  static std::vector<Tensor> convert(Call& call, const Python& values) {
    std::vector<Tensor> tensors;
    tensors.reserve(values.size());
    for (const nb::handle value : values) tensors.push_back(call.tensor(value));
    return tensors;
  }
};

template <>
struct Parameter<Shape> {
  using Python = Integers;
  static void see(Call&, const Python&) {}
  static Shape convert(Call&, Python& value) { return std::move(value.values); }
};

template <>
struct Parameter<Device> {
  using Python = DeviceLike;
  static void see(Call&, Python) {}
  static Device convert(Call& call, Python value) {
    if (value.object.is_none()) return call.device();
    if (nb::isinstance<Device>(value.object)) return nb::cast<Device>(value.object);
    return nb::cast<Device>(from_package("_cluster", "as_device")(value.object));
  }
};

template <>
struct Parameter<std::optional<DType>> {
  using Python = DTypeLike;
  static void see(Call&, Python) {}
  static std::optional<DType> convert(Call&, Python value) {
    if (value.object.is_none()) return std::nullopt;
    if (const std::optional<DType> dtype = as_dtype(value.object)) return dtype;
    return as_dtype(from_package("_dtypes", "as_dtype")(value.object));
  }
};

using TensorTuple = nb::typed<nb::tuple, Array, nb::ellipsis>;

inline TensorObject wrap(const Call& call, Tensor result) { return call.result(std::move(result)); }
inline TensorTuple wrap(const Call& call, const std::vector<Tensor>& results) {
  nb::list objects;
  for (const Tensor& result : results) objects.append(call.result(result).object);
  return nb::borrow<TensorTuple>(nb::tuple(objects));
}

// `extras` are nanobind's: the parameters' names and defaults, and the docstring.
template <class Result, class... Parameters, class... Extras>
void define(nb::module_& module, const char* name, Result (*function)(Parameters...),
            const Extras&... extras) {
  module.def(
      name,
      // NOLINTNEXTLINE(performance-unnecessary-value-param): some are moved from.
      [function](typename Parameter<std::decay_t<Parameters>>::Python... arguments) {
        Call call;
        (Parameter<std::decay_t<Parameters>>::see(call, arguments), ...);
        return wrap(call,
                    function(Parameter<std::decay_t<Parameters>>::convert(call, arguments)...));
      },
      extras...);
}

}  // namespace opchain::python
