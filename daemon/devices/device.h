// What the runtime needs of a device: memory, and streams that run ops asynchronously.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/ops/registry.h"
#include "daemon/compiler/compilation.h"

namespace opchain::daemon {

// One op, ready to run: it has passed infer() and is not a view. All that it refers to stays valid
// until the op has ended.
struct Call {
  const OpDef& op;
  const Attributes& attributes;
  // With any strides. A null entry stands for the next of attributes.scalars.
  std::span<const TensorView* const> inputs;
  // Possibly empty, and row-major unless the op is pointwise or a scatter. The op writes all of it,
  // except that a scatter changes what is there, and ignores its first input. It overlaps no other
  // input, though a pointwise op's output may be the very elements of one.
  const TensorView& output;
  DType compute;
  // Set when nobody wants the result any more. Long work then ends soon, with any status.
  const std::atomic<bool>& abandoned;
};

// What a device has worked out about some calls. It starts empty, and goes before the device does.
using Memo = std::shared_ptr<void>;

// Calls to run as one, with the bits that they would have given one by one.
//
// One call may be of any kind whose output isn't empty. Several are pointwise ops of one shape that
// isn't empty, none of which can_fail(). An input may be an earlier call's `output`, by its
// address. Such an output has null data if nothing else needs it, and any other may be the very
// elements of an input of any of the calls.
//
// The last call may be a reduction of an earlier output. Where that output's strides let two kept
// axes, or two reduced ones, count as one, so do those of every other tensor.
struct Fused {
  static constexpr std::size_t kMaxCalls = 32;
  // Distinct inputs from outside, scalars, and outputs that have data.
  static constexpr std::size_t kMaxOperands = 14;

  std::span<const Call> calls;
  // If set, these very calls will be run again, changed in nothing but their views' data pointers
  // and the scalar of a `full`.
  Memo* memo = nullptr;
};

// Code that isn't the worker's, and may take any time.
struct Task {
  // It gets the stream's native handle, which is null on a CPU.
  std::function<Status(void* stream)> run;
  const std::atomic<bool>& abandoned;
  std::span<const TensorView* const> reads = {};
  std::span<const TensorView* const> writes = {};
};

// Brings at most Limits::kMaxInlineFetchBytes to the host, as copy_elements() does.
struct Read {
  const TensorView& source;
  std::int64_t first;
  std::int64_t count;
  std::byte* host;
  const std::atomic<bool>& abandoned;
};

// The other way. The bytes have been taken when write() returns.
struct Write {
  std::span<const std::byte> host;
  std::byte* destination;
  const std::atomic<bool>& abandoned;
};

enum class Access : bool { kRead, kWrite };

// Marks the end of an op that outlasts Stream::enqueue().
class Event {
 public:
  // Called once, from any thread. The device touches neither the event nor the call afterwards.
  virtual void signal(Status status) = 0;

 protected:
  ~Event() = default;
};

// A chain's lane on a device. One thread uses it, and enqueues an op only when the one before has
// ended. Different streams run concurrently and share the device fairly.
//
// An op has ended once it is known to succeed, which on a GPU is usually before it has run. The
// device then orders whatever any of its streams later does with the same buffers, even after their
// release and reuse. Everything else must wait for Device::settle().
class Stream {
 public:
  virtual ~Stream() = default;

  // Never blocks. Either the op ends within about half a millisecond and its status is returned,
  // or nothing is returned and `done` is signalled later. A message gives the cause alone.
  virtual std::optional<Status> enqueue(const Call& call, Event& done) = 0;
  virtual std::optional<Status> enqueue(const Fused& run, Event& done) = 0;
  virtual std::optional<Status> enqueue(const Task& task, Event& done) = 0;
  virtual std::optional<Status> read(const Read& read, Event& /*done*/) {
    copy_elements(read.source, read.first, read.count, read.host);
    return Status();
  }
  virtual std::optional<Status> write(const Write& write, Event& /*done*/) {
    std::ranges::copy(write.host, write.destination);
    return Status();
  }

  // What is enqueued between these two is likely to come again, and needn't begin before the
  // second.
  virtual void begin_sequence() {}
  virtual void end_sequence() {}

  // Whether all ops that have ended have also run.
  virtual bool drained() { return true; }
  // Waits for those that have ended so far. It may be called at any time, and outlast the stream.
  virtual std::optional<Status> drain(const std::atomic<bool>& /*abandoned*/, Event& /*done*/) {
    return Status();
  }
};

// Limits::kIpcWindowBytes of a device's memory that other processes of the host can map, and that
// last until all have let go. Any thread may destroy it, when no copy uses it and before its
// Copier.
class Window {
 public:
  virtual ~Window() = default;

  virtual std::byte* data() const = 0;
  // A new descriptor for Copier::map_window(), which the caller closes, or -1.
  virtual int share() const = 0;
};

// Copies to and from a device's memory, beside the streams of its ops. One thread uses it, and no
// call waits for the device. Copies of one kind end in the order that they were enqueued, and all
// that one refers to stays valid until `done` is signalled. Its buffers have settled.
class Copier {
 public:
  virtual ~Copier() = default;

  // Null if the system refuses.
  virtual std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) = 0;
  // As copy_elements().
  virtual void to_host(const TensorView& source, std::int64_t first, std::int64_t count,
                       std::byte* pinned, Event& done) = 0;
  virtual void to_device(std::span<const std::byte> pinned, std::byte* destination,
                         Event& done) = 0;

  // The same in every process of the host. If it is empty, none of the calls below works.
  virtual std::string identity() const { return {}; }
  // As copy_elements(), to the memory of `target`, which may be this. A window counts as its own.
  virtual void across(const TensorView& /*source*/, std::int64_t /*first*/, std::int64_t /*count*/,
                      Copier& /*target*/, std::byte* /*destination*/, Event& done) {
    done.signal(invalid("these devices can't copy to each other"));
  }
  // Null if there is none to be had. Otherwise it mustn't be shared until `cleared` has succeeded.
  virtual std::unique_ptr<Window> make_window(Event& /*cleared*/) { return nullptr; }
  // Whether the windows of the device with that identity can be read from here.
  virtual bool reaches(const std::string& /*identity*/) { return false; }
  // Null if the system refuses.
  virtual std::unique_ptr<Window> map_window(int /*descriptor*/) { return nullptr; }
};

// Where another process of the host finds a buffer.
struct SharedRegion {
  // A memfd whose size is sealed. It is the heap's, and stays open while the buffer is allocated.
  int descriptor = -1;
  std::size_t offset = 0;  // A multiple of the page size, for the start of a buffer.
};

// One session's memory on a device, used by one thread. Pages that another process could map never
// pass to another heap.
class Heap {
 public:
  virtual ~Heap() = default;

  // Uninitialised, and aligned to 64 bytes. Null only if the system refuses; 0 bytes is allowed.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  // The same, but nothing other than `user`, which may be null, is still at work in it.
  virtual std::byte* allocate_for(const Stream* /*user*/, std::size_t bytes) {
    return allocate(bytes);
  }
  // `bytes` is what was asked for. The heap may keep the memory for reuse.
  virtual void release(std::byte* data, std::size_t bytes) = 0;

  // How much released memory the heap keeps resident.
  virtual std::size_t pooled_bytes() const = 0;
  // Returns pooled memory to the system until at most `keep_bytes` remain.
  virtual void trim(std::size_t keep_bytes) = 0;

  // For an address within a buffer that other processes can map; otherwise nothing.
  virtual std::optional<SharedRegion> locate(const std::byte*) const { return std::nullopt; }
  // So many bytes of a buffer of this size have been copied to a process that could have mapped
  // them.
  virtual void note_copied(std::size_t /*buffer_bytes*/, std::size_t /*bytes*/) {}
  // Whether the next buffer of this size is to be one that they can map.
  virtual bool would_share(std::size_t /*buffer_bytes*/) const { return false; }
};

enum class Sharing : bool { kPrivate, kShareable };

// Since the device started.
struct KernelCounts {
  std::uint64_t hits = 0;   // Found in memory.
  std::uint64_t loads = 0;  // Found on disk.
  std::uint64_t compiles = 0;
  std::uint64_t graph_replays = 0;
};

struct DeviceOptions {
  std::size_t threads = 1;
  // An existing private folder for compiled kernels, or empty.
  std::string kernel_cache = {};
};

// Outlives its heaps and streams.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  virtual std::string description() const = 0;
  virtual KernelCounts kernel_counts() const = 0;
  // Those that have ended after `time`, in that order. Only the latest are remembered.
  virtual std::vector<Compilation> compilations_after(Time /*time*/) const { return {}; }
  // The size of its own memory, which the host can't address. 0 if it uses the host's.
  virtual std::size_t own_memory_bytes() const { return 0; }

  // A device with its own memory gives none until this has succeeded. It may block for a second,
  // and does nothing the second time.
  virtual Status open() { return {}; }
  // `listener` is called at most once, from any thread, when the device has failed for good. All
  // its work then ends with that status. It must not call the device.
  virtual void watch(const std::function<void(Status)>& /*listener*/) {}

  // As an op does, from any thread: waits until no op that has ended still stands in the way of
  // that access to the buffer that `data` lies in.
  virtual std::optional<Status> settle(const std::byte* /*data*/, Access /*access*/,
                                       const std::atomic<bool>& /*abandoned*/, Event& /*done*/) {
    return Status();
  }

  // A shareable heap may put large buffers where other processes of the host can map them.
  virtual std::unique_ptr<Heap> make_heap(Sharing sharing) = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
  // Null if the device's memory is the host's, whose transfers need no staging.
  virtual std::unique_ptr<Copier> make_copier() { return nullptr; }
};

}  // namespace opchain::daemon
