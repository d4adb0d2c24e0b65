#include "client/python/src/casters.h"

#include <absl/container/flat_hash_map.h>

#include <array>

#include "client/python/src/module.h"

namespace opchain::python {
namespace {

constexpr auto kDTypes = static_cast<std::size_t>(DType::kFloat64);

std::array<nb::handle, kDTypes + 1>& dtype_objects() {
  static std::array<nb::handle, kDTypes + 1> objects;
  return objects;
}

std::optional<Scalar> as_integer(nb::handle object) {
  const nb::object integer = nb::steal(PyNumber_Index(object.ptr()));
  if (integer.is_valid()) {
    int overflow = 0;
    const std::int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
    if (overflow == 0) return value;
    const std::uint64_t large = PyLong_AsUnsignedLongLong(integer.ptr());
    if (PyErr_Occurred() == nullptr) return large;
  }
  PyErr_Clear();
  return std::nullopt;
}

}  // namespace

nb::object from_package(const char* module, const char* name) {
  // An import takes longer than an op. The GIL guards this, and the interpreter may end before it.
  static auto* const found =
      new absl::flat_hash_map<std::pair<const char*, const char*>, nb::handle>;
  const std::pair key(module, name);
  if (const auto known = found->find(key); known != found->end()) return nb::borrow(known->second);
  nb::object object = nb::module_::import_((std::string("opchain.") + module).c_str()).attr(name);
  found->emplace(key, object.inc_ref());
  return object;
}

nb::handle dtype_object(DType dtype) { return dtype_objects()[static_cast<std::size_t>(dtype)]; }

std::optional<DType> as_dtype(nb::handle object) noexcept try {
  if (nb::isinstance<DTypeObject>(object)) return nb::inst_ptr<DTypeObject>(object)->dtype;
  return nb::cast<DTypeObject>(from_package("_dtypes", "as_dtype")(object)).dtype;
} catch (const std::exception&) {
  return std::nullopt;
}

std::optional<Scalar> as_scalar(nb::handle object) noexcept try {
  if (PyFloat_Check(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  if (PyBool_Check(object.ptr())) return object.is(Py_True);
  if (PyLong_Check(object.ptr())) return as_integer(object);
  if (!nb::hasattr(object, "item")) return std::nullopt;
  const nb::object plain = object.attr("item")();
  return nb::hasattr(plain, "item") ? std::nullopt : as_scalar(plain);
} catch (const std::exception&) {
  return std::nullopt;
}

std::optional<Shape> as_integers(nb::handle object) noexcept try {
  const auto one = [](nb::handle item) {
    const Py_ssize_t value = PyNumber_AsSsize_t(item.ptr(), PyExc_OverflowError);
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return value;
  };
  const bool several = PySequence_Check(object.ptr()) != 0 && PyObject_Length(object.ptr()) >= 0;
  PyErr_Clear();
  if (!several) return Shape{one(object)};
  Shape values;
  for (const nb::handle item : object) values.push_back(one(item));
  return values;
} catch (const std::exception&) {
  return std::nullopt;
}

void bind_dtypes(nb::module_& module) {
  const auto name = [](const DTypeObject& self) { return std::string(to_string(self.dtype)); };
  nb::class_<DTypeObject>(module, "DType", "An element type. It equals NumPy's dtype of its name.",
                          nb::is_final())
      .def_prop_ro("name", name)
      .def_prop_ro("itemsize", [](const DTypeObject& self) { return item_size(self.dtype); })
      .def("__str__", name)
      .def(
          "__reduce__",
          [name](const DTypeObject& self) {
            return nb::make_tuple(from_package("_dtypes", "as_dtype"), nb::make_tuple(name(self)));
          },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"))
      .def("__repr__", [name](const DTypeObject& self) { return "opchain." + name(self); })
      .def("__hash__", [](const DTypeObject& self) { return static_cast<int>(self.dtype); })
      .def(
          "__eq__",
          [](const DTypeObject& self, nb::handle other) { return as_dtype(other) == self.dtype; },
          nb::arg().none());
  for (std::size_t n = 1; n <= kDTypes; ++n) {
    const DTypeObject object{static_cast<DType>(n)};
    dtype_objects()[n] = nb::cast(object).release();
    // In this module's stub, `bool` must stay Python's.
    const bool shadows = object.dtype == DType::kBool;
    module.attr(shadows ? "_bool" : name(object).c_str()) = dtype_objects()[n];
  }
}

}  // namespace opchain::python
