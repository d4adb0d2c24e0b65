// The parts of opchain._core, in the order that they are defined.
#pragma once

#include <nanobind/nanobind.h>

namespace opchain::python {

void bind_calls(nanobind::module_& module);
void bind_dtypes(nanobind::module_& module);
void bind_futures(nanobind::module_& module);
void bind_tensor(nanobind::module_& module);
void bind_cluster(nanobind::module_& module);
void bind_pointwise(nanobind::module_& module);
void bind_shaping(nanobind::module_& module);
void bind_math(nanobind::module_& module);
void bind_rank(nanobind::module_& module);
void bind_group(nanobind::module_& module);
void bind_composites(nanobind::module_& module);
void bind_transforms(nanobind::module_& module);

}  // namespace opchain::python
