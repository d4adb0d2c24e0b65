// The job for each kind of op. Several calls are a Fused run. Only the output of `positions` may be
// empty.
#pragma once

#include <memory>
#include <optional>

#include "daemon/devices/cpu/job.h"
#include "daemon/devices/cpu/kernel_finder.h"
#include "daemon/devices/device.h"

namespace opchain::daemon {

class Blas;

std::unique_ptr<Job> make_pointwise_job(std::span<const Call> calls, KernelFinder& kernels);
std::unique_ptr<Job> make_concat_job(const Call& call, KernelFinder& kernels);
std::unique_ptr<Job> make_creation_job(const Call& call);
std::unique_ptr<Job> make_fill_job(const TensorView& output, const Scalar& value);
std::unique_ptr<Job> make_take_job(const Call& call);
std::unique_ptr<Job> make_scatter_job(const Call& call);
std::unique_ptr<Job> make_positions_job(const Call& call);
std::unique_ptr<Job> make_scan_job(const Call& call);
std::unique_ptr<Job> make_sort_job(const Call& call);
std::unique_ptr<Job> make_search_job(const Call& call);
std::unique_ptr<Job> make_reduction_job(std::span<const Call> calls, KernelFinder& kernels);
std::unique_ptr<Job> make_matmul_job(const Call& call, KernelFinder& kernels, Blas& blas);

// Runs a pointwise op without a job, if it is one small row and its kernel is ready.
std::optional<Status> try_pointwise(const Call& call, KernelFinder& kernels);

// Writes `count` elements.
void fill(std::byte* data, DType dtype, std::int64_t count, const Scalar& value);

}  // namespace opchain::daemon
