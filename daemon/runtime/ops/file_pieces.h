// Between files and a device whose memory the host can't address, through a bounded host buffer.
// These block, so they are for a background thread, while an op holds the tensor.
#pragma once

#include "core/files/tensor_files.h"
#include "daemon/runtime/peers.h"

namespace opchain::daemon {

// Appends the elements of `source`, which may have any strides.
Status save_in_pieces(Peers& peers, std::uint32_t device, const TensorView& source,
                      TensorWriter& writer, const std::atomic<bool>& abandoned);

// As TensorReader::read(), for an index that TensorReader::spec() has accepted.
Status load_in_pieces(Peers& peers, const TensorReader& reader, std::size_t tensor,
                      const Index& index, std::uint32_t device, std::byte* out,
                      const std::atomic<bool>& abandoned);

}  // namespace opchain::daemon
