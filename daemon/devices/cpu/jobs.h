// The job for each kind of op. The call's output isn't empty.
#pragma once

#include <memory>
#include <optional>

#include "daemon/devices/cpu/job.h"
#include "daemon/devices/cpu/kernel_finder.h"
#include "daemon/devices/device.h"

namespace opchain::daemon {

class Blas;

std::unique_ptr<Job> make_pointwise_job(const Call& call, KernelFinder& kernels);
std::unique_ptr<Job> make_concat_job(const Call& call, KernelFinder& kernels);
std::unique_ptr<Job> make_creation_job(const Call& call);
std::unique_ptr<Job> make_fill_job(const TensorView& output, const Scalar& value);
std::unique_ptr<Job> make_take_job(const Call& call);
std::unique_ptr<Job> make_reduction_job(const Call& call, KernelFinder& kernels);
std::unique_ptr<Job> make_matmul_job(const Call& call, KernelFinder& kernels, Blas& blas);

// Runs a pointwise op without a job, if it is small and its kernel is ready.
std::optional<Status> try_pointwise(const Call& call, KernelFinder& kernels);

// Writes `count` elements.
void fill(std::byte* data, DType dtype, std::int64_t count, const Scalar& value);

}  // namespace opchain::daemon
