// How arguments and results cross between Python and C++.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "opchain/operand.h"

namespace opchain::python {

namespace nb = nanobind;

class Array;

// The Python object for a dtype. There is one of each.
struct DTypeObject {
  DType dtype;
};
nb::handle dtype_object(DType dtype);
// Also from a name, a NumPy dtype or a Python type.
std::optional<DType> as_dtype(nb::handle object) noexcept;
// Also from a NumPy scalar. An integer beyond 64 bits has none.
std::optional<Scalar> as_scalar(nb::handle object) noexcept;
// One integer, or a sequence of them.
std::optional<Shape> as_integers(nb::handle object) noexcept;

// An attribute of one of the package's Python modules. Both names are literals.
nb::object from_package(const char* module, const char* name);

// An argument that Call::tensor() will convert.
struct TensorLike {
  nb::handle object;
};
// A result that is an opchain.Tensor.
struct TensorObject {
  nb::object object;
};
// Arguments that may be None. They are converted within the call, where an error can name the
// fault.
struct DTypeLike {
  nb::handle object;
};
struct DeviceLike {
  nb::handle object;
};
struct Integers {
  Shape values;
};

}  // namespace opchain::python

namespace nanobind::detail {

template <>
struct type_caster<opchain::DType> {
  NB_TYPE_CASTER(opchain::DType, io_name("opchain._types.DTypeLike", "opchain._core.DType"))
  bool from_python(handle source, std::uint8_t, cleanup_list*) noexcept {
    const auto dtype = opchain::python::as_dtype(source);
    if (dtype) value = *dtype;
    return dtype.has_value();
  }
  static handle from_cpp(opchain::DType dtype, rv_policy, cleanup_list*) noexcept {
    return opchain::python::dtype_object(dtype).inc_ref();
  }
};

// Scalar has no default constructor, which NB_TYPE_CASTER would need.
template <>
struct type_caster<opchain::Scalar> {
  using Value = opchain::Scalar;
  static constexpr auto Name = const_name("float");
  template <class T>
  using Cast = Value;
  template <class T>
  static constexpr bool can_cast() {
    return true;
  }
  bool from_python(handle source, std::uint8_t, cleanup_list*) noexcept {
    return (value = opchain::python::as_scalar(source)).has_value();
  }
  explicit operator Value() { return *value; }
  std::optional<Value> value;
};

template <>
struct type_caster<opchain::python::Integers> {
  NB_TYPE_CASTER(opchain::python::Integers, const_name("int | collections.abc.Sequence[int]"))
  bool from_python(handle source, std::uint8_t, cleanup_list*) noexcept {
    auto values = opchain::python::as_integers(source);
    if (values) value.values = std::move(*values);
    return values.has_value();
  }
};

template <>
struct type_caster<opchain::Axes> {
  NB_TYPE_CASTER(opchain::Axes, const_name("int | collections.abc.Sequence[int]"))
  bool from_python(handle source, std::uint8_t, cleanup_list*) noexcept {
    if (source.is_none()) return true;
    auto values = opchain::python::as_integers(source);
    if (values) value = std::move(*values);
    return values.has_value();
  }
};

#define OPCHAIN_ANY_OBJECT(Type, name)                                      \
  template <>                                                               \
  struct type_caster<opchain::python::Type> {                               \
    NB_TYPE_CASTER(opchain::python::Type, const_name(name))                 \
    bool from_python(handle source, std::uint8_t, cleanup_list*) noexcept { \
      value.object = source;                                                \
      return true;                                                          \
    }                                                                       \
  }
OPCHAIN_ANY_OBJECT(TensorLike, "opchain._types.TensorLike");
OPCHAIN_ANY_OBJECT(DTypeLike, "opchain._types.DTypeLike");
OPCHAIN_ANY_OBJECT(DeviceLike, "opchain._core.Device");
#undef OPCHAIN_ANY_OBJECT

template <>
struct type_caster<opchain::python::TensorObject> {
  NB_TYPE_CASTER(opchain::python::TensorObject, const_name("opchain._core.Tensor"))
  static handle from_cpp(Value result, rv_policy, cleanup_list*) noexcept {
    return result.object.release();
  }
};

}  // namespace nanobind::detail
