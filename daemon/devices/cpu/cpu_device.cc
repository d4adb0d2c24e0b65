#include "daemon/devices/cpu/cpu_device.h"

#include <fstream>

#include "core/limits.h"
#include "core/task_threads.h"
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

Buffer& own_scratch() {
  thread_local Buffer scratch;
  return scratch;
}

// The same steps as on the pool, and so the same result.
Status run_here(Job& job) {
  Buffer& scratch = own_scratch();
  Buffer carry;
  for (std::int64_t tile = 0; tile < job.tiles(); ++tile) {
    for (std::int64_t step = 0; step < job.steps_per_tile(); ++step) {
      OPCHAIN_RETURN_IF_FAILED(job.run({tile, step, scratch, carry}));
    }
  }
  job.finish();
  return {};
}

// Compiling has threads of its own, so it neither waits for the pool nor holds it up.
void prepare_and_run(std::shared_ptr<Job> job, ThreadPool& pool, const std::atomic<bool>& abandoned,
                     Event& done) {
  Status status;
  while (status.ok() && !job->ready()) status = abandoned ? unwanted() : job->prepare();
  if (status.ok() && job->work() > kInlineWork) return pool.submit(std::move(job), abandoned, done);
  if (status.ok()) status = run_here(*job);
  job.reset();
  done.signal(std::move(status));
}

class TaskJob final : public Job {
 public:
  explicit TaskJob(std::function<Status(void*)> task) : task_(std::move(task)) {}

  Status run(const Step& /*step*/) override { return task_(nullptr); }

 private:
  std::function<Status(void*)> task_;
};

class CpuStream final : public Stream {
 public:
  CpuStream(KernelCache& kernels, Blas& blas, ThreadPool& pool, TaskThreads& preparers)
      : blas_(blas), pool_(pool), preparers_(preparers), kernels_(kernels) {}

  std::optional<Status> enqueue(const Call& call, Event& done) override {
    // Counts that add up to 0 may still be wrong.
    if (call.output.size() == 0 && call.op.kind != OpKind::kPositions) return Status();
    if (call.op.kind == OpKind::kPointwise) {
      if (std::optional<Status> ended = try_pointwise(call, kernels_)) return ended;
    }
    return enqueue(Fused{{&call, 1}}, done);
  }

  std::optional<Status> enqueue(const Fused& run, Event& done) override {
    Memo own;
    Memo& memo = run.memo != nullptr ? *run.memo : own;
    if (memo == nullptr || !static_cast<Job*>(memo.get())->rebind()) {
      memo = std::shared_ptr<Job>(make_job(run.calls));
    }
    Job& job = *static_cast<Job*>(memo.get());
    const bool ready = job.ready();
    if (ready && job.work() <= kInlineWork) return run_here(job);

    std::shared_ptr<Job> shared = std::static_pointer_cast<Job>(memo);
    own = nullptr;
    const std::atomic<bool>& abandoned = run.calls.front().abandoned;
    if (ready) return pool_.join(std::move(shared), abandoned, done, this, own_scratch());
    preparers_.submit([job = std::move(shared), &pool = pool_, &abandoned, &done]() mutable {
      prepare_and_run(std::move(job), pool, abandoned, done);
    });
    return std::nullopt;
  }

  std::optional<Status> enqueue(const Task& task, Event& done) override {
    pool_.submit(std::make_shared<TaskJob>(task.run), task.abandoned, done);
    return std::nullopt;
  }

 private:
  std::unique_ptr<Job> make_job(std::span<const Call> calls) {
    const Call& call = calls.back();
    switch (call.op.kind) {
      case OpKind::kCreate:
        return make_creation_job(call);
      case OpKind::kConcat:
        return make_concat_job(call, kernels_);
      case OpKind::kGather:
        return make_take_job(call);
      case OpKind::kScatter:
        return make_scatter_job(call);
      case OpKind::kPositions:
        return make_positions_job(call);
      case OpKind::kScan:
        return make_scan_job(call);
      case OpKind::kSort:
        return make_sort_job(call);
      case OpKind::kSearch:
        return make_search_job(call);
      case OpKind::kReduce:
        return make_reduction_job(calls, kernels_);
      case OpKind::kMatmul:
        return make_matmul_job(call, kernels_, blas_);
      case OpKind::kPointwise:
      case OpKind::kView:
      case OpKind::kAssign:
        break;
    }
    check_invariant(call.op.kind == OpKind::kPointwise, "the runtime does views and assignments");
    return make_pointwise_job(calls, kernels_);
  }

  Blas& blas_;
  ThreadPool& pool_;
  TaskThreads& preparers_;
  KernelFinder kernels_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice(std::size_t threads, const std::string& kernel_cache)
      : description_(
            fmt::format("{}, {} thread{}", processor_model(), threads, threads == 1 ? "" : "s")),
        kernels_({.folder = kernel_cache}),
        pool_(threads) {}

  std::string name() const override { return "cpu:0"; }
  std::string description() const override { return description_; }

  KernelCounts kernel_counts() const override {
    const CacheCounters& counters = kernels_.counters();
    return {counters.hits, counters.loads, counters.compiles};
  }
  std::vector<Compilation> compilations_after(Time time) const override {
    return kernels_.counters().log.after(time);
  }

  std::unique_ptr<Heap> make_heap(Sharing sharing) override { return make_host_heap(sharing); }
  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<CpuStream>(kernels_, blas_, pool_, preparers_);
  }

 private:
  std::string description_;
  KernelCache kernels_;
  Blas blas_;
  // Last, so that their threads end before what they use.
  ThreadPool pool_;
  TaskThreads preparers_{Limits::kMaxCompilerThreads};
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(const DeviceOptions& options) {
  return std::make_unique<CpuDevice>(std::max<std::size_t>(options.threads, 1),
                                     options.kernel_cache);
}

}  // namespace opchain::daemon
