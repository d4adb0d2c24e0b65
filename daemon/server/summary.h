// A tensor's values in a few numbers, for operators.
#pragma once

#include <atomic>

#include "core/tensor_view.h"
#include "opchain/v1/admin.pb.h"

namespace opchain::daemon {

// Fills in the statistics, the counts and the preview. It reads all of the tensor's storage, in
// host memory, unless `abandoned` is set.
void summarize(const TensorView& tensor, const std::atomic<bool>& abandoned,
               v1::InspectObjectResponse& out);

}  // namespace opchain::daemon
