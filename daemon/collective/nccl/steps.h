// A collective as calls of NCCL's.
#pragma once

#include "daemon/collective/nccl/library.h"

namespace opchain::daemon::nccl {

// Whether NCCL gives what the call promises.
bool can_plan(const Agreement& call);

struct Step {
  // One of those that NCCL has.
  Collective kind;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  std::size_t count = 0;
  // The root, or the other end.
  int peer = 0;
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t reduction = ncclSum;
};

// The parameter of a kernel of division_ptx().
struct Division {
  std::byte* data;
  std::uint64_t count;
  std::uint64_t divisor;
};
// It has divide_f32 and divide_f64, for a grid of any size. ncclAvg multiplies each term by a
// rounded reciprocal, so that the mean of equal numbers needn't be that number.
std::string division_ptx();

// One rank's side. It has no hold on the buffers.
struct Job {
  std::vector<const std::byte*> reads;
  std::vector<const std::byte*> writes;
  // They go as one group.
  std::vector<Step> steps;
  // What makes sums into means afterwards.
  std::vector<std::pair<DType, Division>> divisions;
};
Job plan(const Work& work, std::uint32_t rank);

ncclResult_t issue(const Library& library, const Step& step, ncclComm_t communicator,
                   cudaStream_t stream);

}  // namespace opchain::daemon::nccl
