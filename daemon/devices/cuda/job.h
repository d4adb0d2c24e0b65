// An op as a row of kernel launches.
#pragma once

#include <functional>
#include <span>
#include <type_traits>

#include "daemon/devices/cuda/context.h"
#include "daemon/devices/cuda/kernels/fault.h"
#include "daemon/devices/device.h"

namespace opchain::daemon::cuda {

// Kernels have static shared memory only.
struct Grid {
  unsigned blocks = 1;
  unsigned threads = 256;
  unsigned blocks_y = 1;

  bool operator==(const Grid&) const = default;
};

// Takes work for one stream, in order. It may put that off and replay it from a CUDA graph, so the
// work must depend on nothing but what is given here. A failure to launch is its own to report.
class Launcher {
 public:
  static constexpr std::size_t kMaxParameterBytes = 4096;

  // The parameter is copied.
  virtual void launch(const Function& function, const Grid& grid,
                      std::span<const std::byte> parameter) = 0;
  // Padding must be zero, as launches are compared by their bytes.
  template <class Parameter>
    requires std::is_trivially_copyable_v<Parameter>
  void launch_with(const Function& function, const Grid& grid, const Parameter& parameter) {
    static_assert(sizeof parameter <= kMaxParameterBytes);
    launch(function, grid, std::as_bytes(std::span(&parameter, 1)));
  }

  // A library's own launches, which are the same whenever `identity` is. `enqueue` may be called
  // after the job has gone, and on a stream that is being captured.
  virtual void call(std::span<const std::byte> identity,
                    std::function<Status(CUstream)> enqueue) = 0;

 protected:
  ~Launcher() = default;
};

// What a job gets for one run.
struct Workspace {
  // Job::scratch_bytes() of them, uninitialised and aligned to 256.
  std::byte* scratch = nullptr;
  // Null unless Job::can_fail().
  Fault* fault = nullptr;
};

// Making one calls no driver and takes about a microsecond. It refers to its calls. How it cuts the
// work may depend on shapes, strides and the GPU's model; but never on timing, nor may its bits
// depend on alignment.
class Job {
 public:
  virtual ~Job() = default;

  // Until this holds, prepare() must be called, and nothing else.
  virtual bool ready() = 0;
  // Compiles and loads what it needs. It blocks, on a thread that is there for that.
  virtual Status prepare() = 0;

  virtual std::size_t scratch_bytes() const { return 0; }
  // Whether the host must wait to learn if it has worked.
  virtual bool can_fail() const { return false; }
  virtual Status explain(const Fault& /*fault*/) const { return {}; }

  // It reads the views' data pointers, and the scalar of a `full`, anew each time.
  virtual void emit(Launcher& launcher, const Workspace& workspace) = 0;
};

}  // namespace opchain::daemon::cuda
