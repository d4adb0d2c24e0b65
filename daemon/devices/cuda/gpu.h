// One GPU as a Device, and the parts that its streams share.
#pragma once

#include "core/limits.h"
#include "core/task_threads.h"
#include "daemon/devices/cuda/jobs/jobs.h"
#include "daemon/devices/cuda/ledger.h"
#include "daemon/devices/cuda/pinned_pool.h"

namespace opchain::daemon::cuda {

class Gpu final : public Device {
 public:
  // `peers` are all of the worker's GPUs.
  Gpu(const Driver& driver, const Properties& properties, std::vector<Properties> peers,
      const DeviceOptions& options);

  std::string name() const override;
  std::string description() const override;
  KernelCounts kernel_counts() const override;
  std::vector<Compilation> compilations_after(Time time) const override {
    return log_of(*tools.generated).after(time);
  }
  std::size_t own_memory_bytes() const override { return context.properties().memory_bytes; }

  Status open() override;
  void watch(const std::function<void(Status)>& listener) override { context.watch(listener); }
  std::optional<Status> settle(const std::byte* data, Access access,
                               const std::atomic<bool>& abandoned, Event& done) override;

  std::unique_ptr<Heap> make_heap(Sharing sharing) override;
  std::unique_ptr<Stream> make_stream() override;
  std::unique_ptr<Copier> make_copier() override;

  // These need Lanes::lock(). The first returns as Stream::enqueue() does.
  std::optional<Status> await(Points points, const std::atomic<bool>& abandoned, Event& done);
  // copy_elements(), to device or pinned memory.
  Status pack(Lane& lane, const TensorView& source, std::int64_t first, std::int64_t count,
              std::byte* out);
  Status copy(Lane& lane, std::byte* to, const std::byte* from, std::size_t bytes);

  // Each needs those above it to the last.
  Context context;
  const Tools tools;
  PinnedPool pinned{context};
  Lanes lanes{context, [this] { pinned.trim(Limits::kMaxSparePinnedBytes); }};
  Ledger ledger{lanes};
  TaskThreads compilers{Limits::kMaxCompilerThreads};
  TaskThreads plugins{Limits::kMaxBackgroundThreads};

 private:
  const std::vector<Properties> peers_;
};

// A chain's stream, and its lane if it has one yet.
std::unique_ptr<Stream> make_gpu_stream(Gpu& gpu);
const Lane* lane_of(const Stream& stream);

}  // namespace opchain::daemon::cuda
