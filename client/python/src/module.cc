// opchain._core: the C++ library, for the Python package beside this folder.
#include "client/python/src/module.h"

#include "client/python/src/casters.h"

namespace opchain::python {
namespace {

// For inspect.signature(). The type of the functions is this module's own, by its NB_DOMAIN.
void give_signatures(nb::handle function) {
  PyTypeObject* const type = Py_TYPE(function.ptr());
  const auto signature = [](nb::handle self) {
    return from_package("_signatures", "signature")(self);
  };
  nb::borrow<nb::dict>(type->tp_dict)["__signature__"] =
      nb::builtins()["property"](nb::cpp_function(signature));
  PyType_Modified(type);
}

}  // namespace
}  // namespace opchain::python

NB_MODULE(_core, module) {
  using namespace opchain::python;
  // Tensors in a program's globals outlive the module, and that is no leak.
  nanobind::set_leak_warnings(false);
  module.attr("_version") = OPCHAIN_VERSION;
  bind_calls(module);
  bind_dtypes(module);
  bind_futures(module);
  bind_tensor(module);
  bind_cluster(module);
  bind_pointwise(module);
  bind_shaping(module);
  bind_math(module);
  bind_rank(module);
  bind_group(module);
  bind_composites(module);
  bind_transforms(module);
  give_signatures(module.attr("sum"));
}
