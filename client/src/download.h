// An export's bytes on their way to the client.
#pragma once

#include <functional>

#include "client/src/chain_owner.h"
#include "client/src/tensor_state.h"

namespace opchain::detail {

// The callbacks run on one of the library's threads at a time.
struct Download {
  std::shared_ptr<TensorState> source;
  // What is still to come.
  std::size_t offset = 0;
  std::size_t end = 0;
  // Whole elements, in order.
  std::function<void(std::span<const std::byte>)> receive;
  std::function<void(const Status&)> done;
  ChainOwner::Ending scope = {};

  // If set, they may all be put here instead, and then `receive` gets none.
  std::byte* destination = nullptr;
  // Or it may get them where they are, in the worker's memory.
  std::function<void(std::shared_ptr<const std::byte>)> adopt = nullptr;
  std::atomic<std::size_t>* moved_bytes = nullptr;
};

}  // namespace opchain::detail
