#include "client/python/src/shadows.h"

#include "client/python/src/array.h"

namespace opchain::python {

Array& Shadows::shadow_of(Array& original, const TensorSpec& spec) {
  if (const auto found = by_original_.find(&original); found != by_original_.end()) {
    return *found->second;
  }
  nb::object shadow = Array::make(trace_.parameter(spec), original.row_major()).object;
  Array& own = *Array::of(shadow);
  own.belong_to(serial());
  originals.push_back(nb::find(original));
  shadows.push_back(std::move(shadow));
  return *(by_original_[&original] = &own);
}

}  // namespace opchain::python
