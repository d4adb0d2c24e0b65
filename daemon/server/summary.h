// A tensor's values in a few numbers, for operators.
#pragma once

#include <atomic>
#include <functional>

#include "core/tensor_view.h"
#include "opchain/v1/admin.pb.h"

namespace opchain::daemon {

// copy_elements() for the tensor's device. It may block.
using ElementReader = std::function<Status(const TensorView& view, std::int64_t first,
                                           std::int64_t count, std::byte* out)>;

// Fills in the statistics, the counts and the preview. It reads all of the tensor's storage,
// unless `abandoned` is set.
Status summarize(const TensorView& tensor, const ElementReader& reader,
                 const std::atomic<bool>& abandoned, v1::InspectObjectResponse& out);

}  // namespace opchain::daemon
