#include "daemon/devices/cpu/cpu_device.h"

#include <fstream>

#include "daemon/devices/cpu/blas.h"
#include "daemon/devices/cpu/host_heap.h"
#include "daemon/devices/cpu/jobs.h"
#include "daemon/devices/cpu/thread_pool.h"

namespace opchain::daemon {
namespace {

std::string processor_model() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "Host processor";
}

// The same steps as on the pool, and so the same result.
Status run_here(Job& job) {
  Buffer scratch;
  Buffer carry;
  for (std::int64_t tile = 0; tile < job.tiles(); ++tile) {
    for (std::int64_t step = 0; step < job.steps_per_tile(); ++step) {
      OPCHAIN_RETURN_IF_FAILED(job.run({tile, step, scratch, carry}));
    }
  }
  job.finish();
  return {};
}

class CpuStream final : public Stream {
 public:
  CpuStream(KernelCache& kernels, Blas& blas, ThreadPool& pool)
      : blas_(blas), pool_(pool), kernels_(kernels) {}

  std::optional<Status> enqueue(const Call& call, Event& done) override {
    if (call.output.size() == 0) return Status();
    if (call.op.kind == OpKind::kPointwise) {
      if (std::optional<Status> ended = try_pointwise(call, kernels_)) return ended;
    }
    std::unique_ptr<Job> job = make_job(call);
    if (job->small() && job->ready()) return run_here(*job);
    pool_.submit(std::move(job), call.abandoned, done);
    return std::nullopt;
  }

 private:
  std::unique_ptr<Job> make_job(const Call& call) {
    switch (call.op.kind) {
      case OpKind::kCreate:
        return make_creation_job(call);
      case OpKind::kConcat:
        return make_concat_job(call, kernels_);
      case OpKind::kGather:
        return make_take_job(call);
      case OpKind::kReduce:
        return make_reduction_job(call, kernels_);
      case OpKind::kMatmul:
        return make_matmul_job(call, kernels_, blas_);
      case OpKind::kPointwise:
      case OpKind::kView:
        break;
    }
    check_invariant(call.op.kind == OpKind::kPointwise, "a view never reaches a device");
    return make_pointwise_job(call, kernels_);
  }

  Blas& blas_;
  ThreadPool& pool_;
  KernelFinder kernels_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(std::size_t threads)
      : description_(
            fmt::format("{}, {} thread{}", processor_model(), threads, threads == 1 ? "" : "s")),
        pool_(threads) {}

  std::string name() const override { return "cpu"; }
  std::string description() const override { return description_; }

  std::unique_ptr<Heap> make_heap(Sharing sharing) override { return make_host_heap(sharing); }
  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<CpuStream>(kernels_, blas_, pool_);
  }

 private:
  std::string description_;
  KernelCache kernels_;
  Blas blas_;
  ThreadPool pool_;  // Last, so that its threads end before what they use.
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(std::size_t threads) {
  return std::make_unique<CpuDevice>(std::max<std::size_t>(threads, 1));
}

}  // namespace opchain::daemon
