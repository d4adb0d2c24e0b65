#include "client/python/src/shadows.h"

#include "client/python/src/array.h"

namespace opchain::python {

Array& Shadows::shadow_of(Array& base, const Tensor& value) {
  if (const auto found = by_original_.find(&base); found != by_original_.end()) {
    return *found->second;
  }
  detail::Access::real(value);
  nb::object shadow = Array::make(trace_.parameter_for(value), base.row_major()).object;
  Array& own = *Array::of(shadow);
  own.belong_to(serial());
  originals.push_back(nb::find(base));
  shadows.push_back(std::move(shadow));
  return *(by_original_[&base] = &own);
}

}  // namespace opchain::python
