// What the simulated driver knows. One mutex guards all of it, and only a stream's work runs
// without that. A call that the real driver would refuse returns the same error, with the reason on
// stderr. One that would be undefined, or would block, aborts.
#pragma once

#include <cuda.h>

#include <bit>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <source_location>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

namespace opchain::simulator::driver {

constexpr int kMaxDevices = 16;
constexpr std::size_t kDeviceBytes = std::size_t{4} << 30;
// NaN in every floating type.
constexpr int kPoison = 0xff;

[[noreturn]] void misuse(const std::string& reason);

struct Refusal {
  CUresult result;
  // Null for an outcome that a correct caller may meet.
  const char* reason;
};
inline void require(bool holds, const char* reason, CUresult result = CUDA_ERROR_INVALID_VALUE) {
  if (!holds) throw Refusal{result, reason};
}

// Handles are never reused, so a stale one gives itself away.
template <class Handle, class Object>
class Handles {
 public:
  explicit Handles(const char* noun) : noun_(noun) {}

  Handle add(std::shared_ptr<Object> object) {
    objects_[next_ += 16] = std::move(object);
    return std::bit_cast<Handle>(next_);
  }
  const std::shared_ptr<Object>& at(Handle handle) const {
    auto found = objects_.find(std::bit_cast<std::uint64_t>(handle));
    if (found == objects_.end()) misuse(std::string("a null, stale or unknown handle of ") + noun_);
    return found->second;
  }
  void remove(Handle handle) { objects_.erase(std::bit_cast<std::uint64_t>(handle)); }

 private:
  const char* noun_;
  std::uint64_t next_ = 0x1000;
  std::unordered_map<std::uint64_t, std::shared_ptr<Object>> objects_;
};

// An operation: a stream's number, and its place in that stream from 1.
struct Stamp {
  std::size_t stream = 0;
  std::uint64_t tick = 0;
};

// A vector clock: the last operation of each stream that is known to come before some point.
class Clock {
 public:
  bool covers(Stamp stamp) const {
    return stamp.tick <= (stamp.stream < ticks_.size() ? ticks_[stamp.stream] : 0);
  }
  bool covers(const Clock& other) const;
  void add(Stamp stamp);
  void add(const Clock& other);

 private:
  std::vector<std::uint64_t> ticks_;
};

// An operation and all that comes before it. A stream's operations share a clock between waits.
struct Moment {
  Stamp stamp;
  std::shared_ptr<const Clock> before;

  bool follows(Stamp other) const {
    return other.stream == stamp.stream ? other.tick <= stamp.tick : before->covers(other);
  }
};

struct Stream;

struct Context {
  int device = 0;
  // Destroyed at 0.
  int retained = 0;
  CUresult error = CUDA_SUCCESS;
  std::vector<std::weak_ptr<Stream>> streams;
};

struct Module;

// What a stream does at once, or a graph at each launch.
struct Step {
  Context* context = nullptr;
  std::string name;
  bool is_kernel = false;
  std::shared_ptr<Module> module;
  std::function<void()> run;
};
using Steps = std::vector<std::shared_ptr<const Step>>;

// All that a stream had been given at some time.
struct Mark {
  std::shared_ptr<Stream> stream;
  Moment moment;
};

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  bool invalidated = false;
  Steps steps;
};

struct Stream : std::enable_shared_from_this<Stream> {
  struct Operation {
    Moment moment;
    Steps steps;
    std::optional<Mark> awaited;
    bool is_launch = false;
  };

  Context* context = nullptr;
  Moment last;
  std::uint64_t done = 0;
  std::uint64_t host_version = 0;
  std::deque<Operation> queue;
  std::size_t launches = 0;
  std::optional<Capture> capture;
  bool started = false;
  bool destroyed = false;
  std::condition_variable given;
  std::condition_variable progressed;

  // Into the capture, if there is one.
  void launch(Steps steps);
  // For what takes no room in the real driver's queue of launches.
  void push(Operation operation);
  void wait_for(const Mark& mark);
  Mark mark() { return {shared_from_this(), last}; }
};

// Device memory, pinned memory, or a mapping.
struct Allocation {
  enum class Kind { kPooled, kPinned, kMapped };
  struct Use {
    Stamp stamp;
    std::size_t first;
    std::size_t end;
    bool write;
    std::string name;
  };

  Kind kind = Kind::kPooled;
  std::uint64_t base = 0;
  std::size_t size = 0;
  int device = 0;
  // Of pinned memory, which goes with it.
  Context* context = nullptr;
  // A bit for each device whose kernels may. A pool's allocations share theirs.
  struct Rights {
    unsigned read = 0;
    unsigned write = 0;
  };
  std::shared_ptr<Rights> rights;
  // A pool's is made at the first access.
  std::shared_ptr<std::byte> backing;
  Stamp allocated;
  bool free_is_enqueued = false;
  bool freed = false;
  std::vector<Use> uses;
};

// The step that a stream's thread is running.
struct Running {
  const Step& step;
  const Moment& moment;
  std::vector<std::shared_ptr<std::byte>> held;
};
inline thread_local Running* running = nullptr;
inline thread_local Context* current_context = nullptr;

struct State {
  std::mutex mutex;
  // 0 until cuInit() has succeeded.
  int devices = 0;
  std::string fault_file;
  std::string pause_file;
  std::deque<Context> contexts;
  Context* primary[kMaxDevices] = {};
  std::size_t used_bytes[kMaxDevices] = {};
  // What any thread of the host has seen to be complete.
  Clock host;
  std::uint64_t host_version = 1;
  std::vector<Stream*> capturing;
  // The latest to be freed stay, so that a late access is told from a wild one.
  std::map<std::uint64_t, std::shared_ptr<Allocation>> allocations;
  std::deque<std::weak_ptr<Allocation>> freed;
};
// Never destroyed, as streams may run while the process exits.
State& state();

// The body of a driver function, under the mutex.
template <class Body>
CUresult call(const Body& body, std::source_location where = std::source_location::current()) {
  std::lock_guard lock(state().mutex);
  try {
    require(state().devices > 0, "cuInit has not succeeded", CUDA_ERROR_NOT_INITIALIZED);
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    if (refusal.reason) {
      std::fprintf(stderr, "simulated CUDA: %s: %s\n", where.function_name(), refusal.reason);
    }
    return refusal.result;
  }
}

// These refuse without a current context, with one that has failed, and with another than `owner`.
Context& context();
void require_context(const Context* owner);
void require_device(int device);
Stream& stream_of(CUstream handle);
// For the calls that a capture forbids unless it is relaxed.
void require_no_capture();
// Nothing more of the context will run, so nothing needs to wait for it.
void forget_work(Context& context);
// Takes the mutex.
void fail(Context& context, CUresult error);

// Null unless one holds all of those bytes. It may have been freed.
std::shared_ptr<Allocation> find_allocation(std::uint64_t address, std::size_t bytes);
void add_allocation(const std::shared_ptr<Allocation>& allocation);
void retire(const std::shared_ptr<Allocation>& allocation);
// Aborts unless the host has seen all of its uses complete.
void require_idle(const Allocation& allocation, const char* action);
// These three are for the running step.
bool may_access(const Allocation& allocation, bool write);
std::byte* open_allocation(Allocation& allocation);
void record_use(Allocation& allocation, std::size_t first, std::size_t end, bool write);

std::shared_ptr<const Step> kernel_step(const CUDA_KERNEL_NODE_PARAMS& launch);
void note_launch(Module& module, Stamp stamp);
CUgraph graph_of(Steps steps);

}  // namespace opchain::simulator::driver
