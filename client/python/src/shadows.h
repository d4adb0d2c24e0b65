// The tensors that a Python function finds outside itself while it is traced.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "client/python/src/tree.h"
#include "client/src/graph/trace.h"

namespace opchain::python {

// Such a tensor can change between calls, and the function may write to it. So for the tracing
// thread alone it is replaced by a shadow, whose value is one more parameter of the trace.
class Shadows {
 public:
  explicit Shadows(detail::Trace& trace) : trace_(trace) { current_ = this; }
  Shadows(const Shadows&) = delete;
  Shadows& operator=(const Shadows&) = delete;
  ~Shadows() { current_ = nullptr; }

  // Null unless the thread is tracing a function.
  static Shadows* current() { return current_; }
  std::uint64_t serial() const { return trace_.serial(); }

  // For an array that is older than the trace.
  Array& shadow_of(Array& original, const TensorSpec& spec);

  // In the order of their parameters.
  Objects originals;
  Objects shadows;

  // What else the trace has come to depend on. Together, the first two make it depend on its
  // arguments' layouts.
  bool has_written = false;
  bool has_merged_axes = false;
  bool has_used_default_device = false;

 private:
  static inline thread_local Shadows* current_ = nullptr;

  detail::Trace& trace_;
  absl::flat_hash_map<const Array*, Array*> by_original_;
};

}  // namespace opchain::python
