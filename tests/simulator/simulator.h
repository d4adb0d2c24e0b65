// What the simulated libcuda.so.1 offers to the doubles of the libraries that run on top of it.
// A misuse is a bug of the caller's: the reason is printed, and the process aborts.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>

#define OPCHAIN_SIMULATED __attribute__((visibility("default")))

namespace opchain::simulator {

// Runs `work` as a kernel would: in the stream's order, on the stream's thread. It may block. On a
// stream that is being captured it goes into the graph, and runs at each launch of that. The
// stream's context must be current. Once that has failed, `work` is dropped and the error returned.
OPCHAIN_SIMULATED CUresult enqueue(CUstream stream, std::function<void()> work);

// Only inside such work: where the host finds that much device or pinned memory, until the work
// returns. It counts as a read or a write of all of it. Null if `bytes` is 0.
OPCHAIN_SIMULATED std::byte* host_address(const void* pointer, std::size_t bytes, bool write);

// The ordinal of the calling thread's context, or -1 if it has none.
OPCHAIN_SIMULATED int current_device();

}  // namespace opchain::simulator
