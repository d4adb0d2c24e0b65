// The class opchain.Tensor.
#include <nanobind/stl/pair.h>

#include "client/python/src/call.h"
#include "client/python/src/exchange.h"
#include "client/python/src/module.h"
#include "client/python/src/operators.h"
#include "client/python/src/subscript.h"
#include "client/src/ops/compose.h"

namespace opchain::python {
namespace {

using namespace nb::literals;
using Self = nb::handle_t<Array>;

TensorObject copied(Array& self) {
  const Call call;
  return Array::make(copy(self.read()), true);
}

// As in NumPy, the copy module keeps the layout.
TensorObject duplicated(Array& self) {
  const Call call;
  return Array::make(self.read(), self.row_major());
}

TensorObject transposed(Self self) {
  const Call call;
  Dims axes(Array::of(self)->spec().shape.size());
  for (std::size_t n = 0; n < axes.size(); ++n) axes[n] = axes.size() - 1 - n;
  return Array::view(self, "permute_dims", {.axes = axes});
}

std::int64_t length(Array& self) {
  const TensorSpec spec = spec_now(self);
  if (spec.shape.empty()) throw invalid(Cause::kDType, "{} has no axis", to_string(spec)).error();
  return spec.shape[0];
}

TensorObject to_device(Self self, const Device& device, nb::handle stream) {
  if (!stream.is_none()) throw invalid("to_device: opchain has no streams").error();
  Call call;
  call.see(self);
  Array& array = *Array::of(self);
  if (array.device() == device) return {nb::borrow(self)};
  return call.result(array.read().to_device(device));
}

}  // namespace

void bind_tensor(nb::module_& module) {
  nb::class_<Array> tensor(
      module, "Tensor", nb::is_final(), nb::is_weak_referenceable(),
      "An array on a worker's device, which may not have been computed yet. It is indexed, viewed "
      "and changed as a NumPy array is. Its shape and dtype are known at once, unless they depend "
      "on data; then they wait for the worker.");
  Array::type = reinterpret_cast<PyTypeObject*>(tensor.ptr());
  bind_operators(tensor);
  bind_exchange(module, tensor);

  const auto from_namespace = [](const char* name) {
    return nb::module_::import_("opchain").attr(name);
  };
  tensor.def_prop_ro("dtype", [](Array& self) { return spec_now(self).dtype; })
      .def_prop_ro("shape",
                   [](Array& self) {
                     nb::list extents;
                     for (const std::int64_t extent : spec_now(self).shape) extents.append(extent);
                     return nb::borrow<nb::typed<nb::tuple, int, nb::ellipsis>>(nb::tuple(extents));
                   })
      .def_prop_ro("ndim", [](Array& self) { return spec_now(self).shape.size(); })
      .def_prop_ro("size", [](Array& self) { return spec_now(self).size(); })
      .def_prop_ro("nbytes", [](Array& self) { return spec_now(self).bytes(); })
      .def_prop_ro("device",
                   [](Array& self) {
                     const Call call;
                     return self.device();
                   })
      .def_prop_ro("T", transposed, "A view with the axes reversed.")
      .def_prop_ro(
          "mT",
          [](Self self) {
            const Call call;
            return Array::view(self, "matrix_transpose", {});
          },
          "A view with the last two axes swapped.")
      .def("to_device", to_device, "device"_a, nb::kw_only(), "stream"_a = nb::none(),
           "The same values on `device`, moved straight from worker to worker.")
      .def("copy", copied, "A row-major tensor of its own. It lets the base of a small view go.")
      .def("__copy__", duplicated)
      .def(
          "__reduce__", [](Self self) { return from_package("_creation", "pickled")(self); },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"))
      .def("__deepcopy__", [](Array& self, nb::handle /*memo*/) { return duplicated(self); })
      .def(
          "astype",
          [=](Self self, DType dtype, bool copy) {
            return TensorObject{from_namespace("astype")(self, dtype, "copy"_a = copy)};
          },
          "dtype"_a, nb::kw_only(), "copy"_a = true, "As opchain.astype().")
      .def(
          "reshape",
          [=](Self self, const nb::args& shape) {
            return TensorObject{from_namespace("reshape")(
                self, shape.size() == 1 ? nb::borrow(shape[0]) : nb::borrow(shape))};
          },
          nb::sig("def reshape(self, *shape: int | collections.abc.Sequence[int]) -> Tensor"),
          "As opchain.reshape().")
      .def("__getitem__", get_item, nb::arg().none())
      .def("__setitem__", set_item, nb::arg().none(), nb::arg())
      .def("__len__", length)
      .def(
          "__iter__",
          [](Self self) {
            length(*Array::of(self));
            return nb::steal(PySeqIter_New(self.ptr()));
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Tensor]"))
      .def("__contains__",
           [=](Self self, TensorLike value) {
             return static_cast<bool>(
                 nb::bool_(from_namespace("any")(self.attr("__eq__")(value.object))));
           })
      .def("__repr__",
           [](Self self) { return nb::str(from_package("_display", "represent")(self)); })
      .def("__format__",
           [](Self self, const nb::str& format) {
             return nb::str(from_package("_display", "formatted")(self, format));
           })
      .def(
          "__array_namespace__",
          [](Self, nb::handle version) {
            return from_package("_inspection", "namespace")(version);
          },
          nb::kw_only(), "api_version"_a = nb::none(),
          nb::sig(
              "def __array_namespace__(self, *, api_version: str | None = None) -> typing.Any"));
  tensor.attr("__hash__") = nb::none();
  // NumPy's operators then leave a mixed expression to this class.
  tensor.attr("__array_priority__") = 100;
}

}  // namespace opchain::python
