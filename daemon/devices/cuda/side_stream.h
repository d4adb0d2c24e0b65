// A stream beside those of the chains, for copies and collectives.
#pragma once

#include <functional>
#include <memory>

#include "daemon/devices/cuda/context.h"
#include "daemon/devices/device.h"

namespace opchain::daemon::cuda {

class Gpu;
class Lane;

// Null unless it is a CUDA device.
Gpu* gpu_of(Device& device);
Context& context_of(Gpu& gpu);

// One thread at a time uses it, and no call blocks. The GPU is open, and outlives it. It has a high
// priority. The device doesn't track what it does, so its user holds each buffer until when_done().
class SideStream {
 public:
  static Result<std::unique_ptr<SideStream>> make(Gpu& gpu);
  // Its work goes on, and the callbacks that are due still come.
  ~SideStream();

  // For the driver and the libraries, after Context::enter().
  CUstream handle() const;

  // Its later work waits, on the GPU, for the ops that stand in the way of that access to the
  // buffer that `data` lies in.
  Status follow(const std::byte* data, Access access);
  // copy_elements(), to device or pinned memory.
  Status pack(const TensorView& source, std::int64_t first, std::int64_t count, std::byte* out);
  // `done` is called exactly once, in order, on the device's own thread: when all that the stream
  // has been given so far has run, or the device is lost. It must be quick.
  void when_done(std::function<void(Status)> done);

 private:
  SideStream(Gpu& gpu, Lane& lane) : gpu_(gpu), lane_(lane) {}

  Gpu& gpu_;
  Lane& lane_;
};

// What Device::make_copier() gives. It calls no driver until it is used, when the GPU is open.
std::unique_ptr<Copier> make_copier(Gpu& gpu);

}  // namespace opchain::daemon::cuda
