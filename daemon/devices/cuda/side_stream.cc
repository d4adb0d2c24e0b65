#include "daemon/devices/cuda/side_stream.h"

#include "daemon/devices/cuda/gpu.h"

namespace opchain::daemon::cuda {

Gpu* gpu_of(Device& device) { return dynamic_cast<Gpu*>(&device); }
Context& context_of(Gpu& gpu) { return gpu.context; }

Result<std::unique_ptr<SideStream>> SideStream::make(Gpu& gpu) {
  const std::unique_lock lock = gpu.lanes.lock();
  const Result<Lane*> lane = gpu.lanes.take(true);
  if (!lane.ok()) return lane.status();
  return std::unique_ptr<SideStream>(new SideStream(gpu, **lane));
}

SideStream::~SideStream() {
  const std::unique_lock lock = gpu_.lanes.lock();
  // Nobody else gets the lane before all that was put on handle() has run.
  lane_.advance(1);
  gpu_.lanes.give_back(lane_);
}

CUstream SideStream::handle() const {
  const std::unique_lock lock = gpu_.lanes.lock();
  return lane_.stream();
}

Status SideStream::follow(const std::byte* data, Access access) {
  const std::unique_lock lock = gpu_.lanes.lock();
  if (const Buffer* const buffer = gpu_.ledger.find(data)) {
    for (const Point& point : buffer->obstacles(access)) lane_.follow(point);
  }
  return gpu_.context.health();
}

Status SideStream::pack(const TensorView& source, std::int64_t first, std::int64_t count,
                        std::byte* out) {
  const std::unique_lock lock = gpu_.lanes.lock();
  OPCHAIN_RETURN_IF_FAILED(gpu_.context.health());
  return gpu_.pack(lane_, source, first, count, out);
}

void SideStream::when_done(std::function<void(Status)> done) {
  const std::unique_lock lock = gpu_.lanes.lock();
  lane_.advance(1);
  gpu_.lanes.await({{lane_.now()}, std::move(done)});
}

}  // namespace opchain::daemon::cuda
