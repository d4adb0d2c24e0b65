#include "daemon/devices/cuda/gpu.h"

#include <absl/strings/str_join.h>

#include <numeric>

#include "daemon/devices/cuda/cuda_devices.h"
#include "daemon/devices/cuda/side_stream.h"

namespace opchain::daemon {
namespace cuda {

Gpu::Gpu(const Driver& driver, const Properties& properties, std::vector<Properties> peers,
         const DeviceOptions& options)
    : context(driver, properties),
      tools{context, make_generated(context, options.kernel_cache), make_builtins(context),
            make_blas(context)},
      peers_(std::move(peers)) {}

std::string Gpu::name() const { return fmt::format("cuda:{}", context.properties().ordinal); }

std::string Gpu::description() const {
  const Properties& gpu = context.properties();
  return fmt::format("{}, sm_{}, {} multiprocessors", gpu.name, gpu.capability,
                     gpu.multiprocessors);
}

KernelCounts Gpu::kernel_counts() const {
  KernelCounts counts = counts_of(*tools.generated);
  counts.graph_replays = lanes.replayer().replays();
  return counts;
}

Status Gpu::open() {
  OPCHAIN_RETURN_IF_FAILED(context.open());
  OPCHAIN_RETURN_IF_FAILED(load_packing(*tools.builtins));
  return lanes.open(peers_);
}

std::optional<Status> Gpu::settle(const std::byte* data, Access access,
                                  const std::atomic<bool>& abandoned, Event& done) {
  const std::unique_lock lock = lanes.lock();
  const Buffer* const buffer = ledger.find(data);
  return await(buffer == nullptr ? Points() : buffer->obstacles(access), abandoned, done);
}

std::unique_ptr<Heap> Gpu::make_heap(Sharing /*sharing*/) { return make_gpu_heap(ledger, lane_of); }
std::unique_ptr<Stream> Gpu::make_stream() { return make_gpu_stream(*this); }
std::unique_ptr<Copier> Gpu::make_copier() { return cuda::make_copier(*this); }

std::optional<Status> Gpu::await(Points points, const std::atomic<bool>& abandoned, Event& done) {
  if (std::ranges::all_of(points, &Point::passed)) return context.health();
  lanes.await({std::move(points), std::bind_front(&Event::signal, &done), &abandoned});
  return std::nullopt;
}

Status Gpu::pack(Lane& lane, const TensorView& source, std::int64_t first, std::int64_t count,
                 std::byte* out) {
  const std::size_t item = item_size(source.dtype);
  if (source.dense() || count == 0) {
    return copy(lane, out, source.data + (first * item), count * item);
  }
  Recorder recorder;
  emit_packing(*tools.builtins, recorder, source, first, count, out);
  return lane.launch(recorder.launches, recorder.launches.size(), false);
}

Status Gpu::copy(Lane& lane, std::byte* to, const std::byte* from, std::size_t bytes) {
  // Of a bus that carries some 10 GB a second.
  constexpr std::size_t kBytesPerTick = 32 * kKiB;
  if (bytes == 0) return {};
  const CUresult result =
      context.enter().cuMemcpyAsync(address(to), address(from), bytes, lane.stream());
  lane.advance(1 + (bytes / kBytesPerTick));
  return context.check(result, "cuMemcpyAsync");
}

}  // namespace cuda

Result<CudaDevices> find_cuda_devices(const std::vector<int>& ordinals,
                                      const DeviceOptions& options) {
  const Result<cuda::Driver> driver = cuda::Driver::load();
  if (!driver.ok()) return driver.status();
  int count = 0;
  driver->cuDeviceGetCount(&count);
  std::vector<int> wanted = ordinals;
  if (wanted.empty()) {
    wanted.resize(count);
    std::iota(wanted.begin(), wanted.end(), 0);
  }

  std::vector<cuda::Properties> usable;
  std::vector<std::string> remarks = {
      fmt::format("driver for CUDA {}.{}", driver->version / 1000, driver->version % 1000 / 10)};
  for (const int ordinal : wanted) {
    if (ordinal >= count) {
      return failure(ErrorCode::kNotFound, "there is no GPU {}, as the driver has {}", ordinal,
                     count);
    }
    const Result<cuda::Properties> properties = cuda::Properties::of(*driver, ordinal);
    if (!properties.ok() && !ordinals.empty()) return properties.status();
    if (properties.ok()) usable.push_back(*properties);
    if (!properties.ok()) remarks.push_back(properties.status().message());
  }
  CudaDevices found{{}, absl::StrJoin(remarks, "; ")};
  if (usable.empty()) return failure(ErrorCode::kNotFound, "no usable GPU: {}", found.description);
  for (const cuda::Properties& properties : usable) {
    found.devices.push_back(std::make_unique<cuda::Gpu>(*driver, properties, usable, options));
  }
  return found;
}

}  // namespace opchain::daemon
