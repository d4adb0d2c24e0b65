// The job for each kind of op. Several calls are a Fused run. Only the output of `positions` may be
// empty.
#pragma once

#include <memory>

#include "daemon/devices/cuda/job.h"

namespace opchain::daemon::cuda {

// Each of these serves one context, is thread-safe, and calls no driver until it is used.
class Generated;  // Kernels from the generator, and their cache.
class Builtins;   // Kernels that were compiled with the worker.
class Blas;       // cuBLASLt.

std::shared_ptr<Generated> make_generated(Context& context, const std::string& cache_folder);
std::shared_ptr<Builtins> make_builtins(Context& context);
std::shared_ptr<Blas> make_blas(Context& context);

KernelCounts counts_of(const Generated& generated);
const CompilationLog& log_of(const Generated& generated);

struct Tools {
  Context& context;
  std::shared_ptr<Generated> generated;
  std::shared_ptr<Builtins> builtins;
  std::shared_ptr<Blas> blas;
};

std::unique_ptr<Job> make_pointwise_job(std::span<const Call> calls, const Tools& tools);
std::unique_ptr<Job> make_reduction_job(std::span<const Call> calls, const Tools& tools);
std::unique_ptr<Job> make_concat_job(const Call& call, const Tools& tools);

std::unique_ptr<Job> make_creation_job(const Call& call, const Tools& tools);
std::unique_ptr<Job> make_take_job(const Call& call, const Tools& tools);
std::unique_ptr<Job> make_scatter_job(const Call& call, const Tools& tools);
std::unique_ptr<Job> make_positions_job(const Call& call, const Tools& tools);
std::unique_ptr<Job> make_scan_job(const Call& call, const Tools& tools);
std::unique_ptr<Job> make_sort_job(const Call& call, const Tools& tools);
std::unique_ptr<Job> make_search_job(const Call& call, const Tools& tools);
std::unique_ptr<Job> make_matmul_job(const Call& call, const Tools& tools);

// copy_elements() as a kernel, for any strides. `out` is device or pinned memory. The first blocks,
// and must have succeeded before the second.
Status load_packing(Builtins& builtins);
void emit_packing(Builtins& builtins, Launcher& launcher, const TensorView& source,
                  std::int64_t first, std::int64_t count, std::byte* out);

}  // namespace opchain::daemon::cuda
