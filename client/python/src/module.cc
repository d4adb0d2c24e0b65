// opchain._core: the C++ library, for the Python package beside this folder.
#include "client/python/src/module.h"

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
}
