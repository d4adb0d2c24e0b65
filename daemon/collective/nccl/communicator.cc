#include "daemon/collective/nccl/communicator.h"

#include <future>

namespace opchain::daemon::nccl {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Between looks for an error while the GPU is at work.
constexpr auto kWatch = 10ms;
constexpr auto kLoopPatience = 5s;
// A launch is in progress for less than this, unless it has to connect to a rank.
constexpr auto kEagerWait = 500us;
constexpr auto kPoll = 200us;
// For the last bytes to leave, which they never may if their rank has died.
constexpr auto kFarewell = 500ms;

constexpr unsigned kThreadsPerBlock = 256;
constexpr unsigned kBlocksPerMultiprocessor = 8;

}  // namespace

void Communicator::load() {
  request([this] { return prepare(); });
  try {
    thread_ = std::thread([this, self = shared_from_this()]() mutable {
      run();
      // The loop has the last hold, since it alone may let go of storage.
      setting_.loop.post([self = std::move(self)] {
        self->thread_.join();
        self->holds_.clear();
        self->setting_.lease = nullptr;
      });
    });
  } catch (const std::system_error& error) {
    report([status = failure(ErrorCode::kFailed, "NCCL can't have a thread: {}", error.what())](
               Listener& listener) { listener.failed(status); });
  }
}

void Communicator::identify() {
  request([this] {
    ncclUniqueId id;
    OPCHAIN_RETURN_IF_FAILED(library_->check(library_->ncclGetUniqueId(&id), "ncclGetUniqueId"));
    report([id](Listener& listener) { listener.identified(id); });
    return Status();
  });
}

void Communicator::form(const ncclUniqueId& id) {
  request([this, id] {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const ncclResult_t result = library_->ncclCommInitRankConfig(
        &handle_, static_cast<int>(setting_.ranks), id, static_cast<int>(setting_.rank), &config);
    OPCHAIN_RETURN_IF_FAILED(complete(result, "ncclCommInitRankConfig"));
    report(&Listener::formed);
    return Status();
  });
}

void Communicator::launch(Job job, Buffers holds) {
  holds_.push_back(std::move(holds));
  request([this, job = std::move(job)] { return enqueue(job); });
}

void Communicator::close(bool orderly) {
  listener_ = nullptr;
  const std::scoped_lock lock(mutex_);
  ending_ = orderly && holds_.empty() ? Ending::kOrderly : Ending::kAbort;
  changed_.notify_one();
}

void Communicator::request(std::function<Status()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

void Communicator::report(std::function<void(Listener&)> news) {
  setting_.loop.post([self = shared_from_this(), news = std::move(news)] {
    if (self->listener_ != nullptr) news(*self->listener_);
  });
}

void Communicator::run() {
  const Status status = serve();
  // Before the abort, which lets the stream pass jobs that haven't been done.
  if (!status.ok()) report([status](Listener& listener) { listener.failed(status); });
  shut_down(status.ok());
  // Until then the loop may add holds, and ask for more.
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ending_ != Ending::kNone; });
}

// Succeeds if the end is to be orderly.
Status Communicator::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    // A launch takes the driver's locks, so behind a job that is stuck it could block the watchdog.
    const auto may_launch = [&] {
      return !tasks_.empty() && (in_flight_ == 0 || Clock::now() < progressed_ + kWatch);
    };
    const auto has_news = [&] { return ending_ != Ending::kNone || may_launch(); };
    if (in_flight_ == 0) {
      changed_.wait(lock, has_news);
    } else {
      changed_.wait_for(lock, kWatch, has_news);
    }
    if (ending_ == Ending::kOrderly) return {};
    if (ending_ == Ending::kAbort) return failure(ErrorCode::kCancelled, "aborted");
    if (!may_launch()) {
      OPCHAIN_RETURN_IF_FAILED(watch_loop());
      lock.unlock();
      OPCHAIN_RETURN_IF_FAILED(complete(ncclSuccess, "a collective of NCCL's"));
      continue;
    }
    const std::function<Status()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    OPCHAIN_RETURN_IF_FAILED(task());
  }
}

// Loading a kernel may wait for the GPU to be idle while it holds a lock of the driver's. The loop
// could then wait for a job that only an abort can end, and that only the loop would abort.
Status Communicator::watch_loop() {
  if (asked_ && Clock::now() > *asked_ + kLoopPatience) {
    return failure(ErrorCode::kDeadlineExceeded,
                   "the worker was stuck behind a collective of NCCL's");
  }
  if (asked_ || in_flight_ == 0) return {};
  asked_ = Clock::now();
  setting_.loop.post([self = shared_from_this()] {
    const std::scoped_lock lock(self->mutex_);
    self->asked_.reset();
  });
  return {};
}

Status Communicator::prepare() {
  const Result<Library>& library = Library::load(setting_.exposure);
  if (!library.ok()) return library.status();
  library_ = &*library;
  if (setting_.spans_hosts && !library_->reaches_other_hosts) {
    return failure(
        ErrorCode::kPermissionDenied,
        "NCCL may listen only on the interface of a listener, and none reaches other hosts");
  }
  OPCHAIN_RETURN_IF_FAILED(setting_.device.open());
  cuda::Gpu& gpu = *cuda::gpu_of(setting_.device);
  context_ = &cuda::context_of(gpu);
  // NCCL works on the device whose primary context is the thread's.
  context_->enter();

  // Loading may wait for the GPU to be idle, which amid collectives it might never be.
  const auto module = context_->load(division_ptx().c_str());
  if (!module.ok()) return module.status();
  for (const auto& [kernel, name] :
       {std::pair(&divide_f32_, "divide_f32"), std::pair(&divide_f64_, "divide_f64")}) {
    Result<cuda::Function> found = context_->find(*module, name);
    if (!found.ok()) return found.status();
    *kernel = std::move(*found);
  }
  Result<std::unique_ptr<cuda::SideStream>> stream = cuda::SideStream::make(gpu);
  if (!stream.ok()) return stream.status();
  stream_ = std::move(*stream);
  report(&Listener::loaded);
  return {};
}

Status Communicator::enqueue(const Job& job) {
  for (const std::byte* data : job.reads)
    OPCHAIN_RETURN_IF_FAILED(stream_->follow(data, Access::kRead));
  for (const std::byte* data : job.writes)
    OPCHAIN_RETURN_IF_FAILED(stream_->follow(data, Access::kWrite));

  OPCHAIN_RETURN_IF_FAILED(library_->check(library_->ncclGroupStart(), "ncclGroupStart"));
  Status issued;
  for (const Step& step : job.steps) {
    issued = library_->check(issue(*library_, step, handle_, stream_->handle()),
                             fmt::format("NCCL's {}", to_string(step.kind)));
    if (!issued.ok()) break;
  }
  const ncclResult_t ended = library_->ncclGroupEnd();
  OPCHAIN_RETURN_IF_FAILED(issued);
  // Only then are its kernels on the stream.
  OPCHAIN_RETURN_IF_FAILED(complete(ended, "ncclGroupEnd"));
  for (const auto& [dtype, division] : job.divisions)
    OPCHAIN_RETURN_IF_FAILED(divide(dtype, division));

  {
    const std::scoped_lock lock(mutex_);
    if (in_flight_++ == 0) progressed_ = Clock::now();
  }
  stream_->when_done([this](const Status& status) {
    report([this, status](Listener& listener) {
      if (!status.ok()) return listener.failed(status);
      holds_.pop_front();
      listener.finished();
    });
    const std::scoped_lock lock(mutex_);
    --in_flight_;
    progressed_ = Clock::now();
    if (!tasks_.empty()) changed_.notify_one();
  });
  return {};
}

Status Communicator::divide(DType dtype, Division division) {
  const auto blocks = static_cast<unsigned>(
      std::min<std::uint64_t>((division.count + kThreadsPerBlock - 1) / kThreadsPerBlock,
                              kBlocksPerMultiprocessor * context_->properties().multiprocessors));
  void* parameter = &division;
  const cuda::Function& kernel = dtype == DType::kFloat32 ? divide_f32_ : divide_f64_;
  return context_->check(
      context_->enter().cuLaunchKernel(kernel.handle, blocks, 1, 1, kThreadsPerBlock, 1, 1, 0,
                                       stream_->handle(), &parameter, nullptr),
      "cuLaunchKernel");
}

Status Communicator::complete(ncclResult_t result, std::string_view call, Time deadline) {
  OPCHAIN_RETURN_IF_FAILED(library_->check(result, call));
  for (const Time start = Clock::now();;) {
    OPCHAIN_RETURN_IF_FAILED(library_->check(library_->ncclCommGetAsyncError(handle_, &result),
                                             "ncclCommGetAsyncError"));
    if (result != ncclInProgress) return library_->check(result, call);
    const Time now = Clock::now();
    if (const std::scoped_lock lock(mutex_); ending_ == Ending::kAbort || now >= deadline) {
      return failure(ErrorCode::kCancelled, "aborted");
    }
    now < start + kEagerWait ? std::this_thread::yield() : std::this_thread::sleep_for(kPoll);
  }
}

void Communicator::shut_down(bool orderly) {
  if (handle_ != nullptr) {
    // What this rank has finished sending may still be on its way, and an abort would drop it.
    orderly = orderly && complete(library_->ncclCommFinalize(handle_), "ncclCommFinalize",
                                  Clock::now() + kFarewell)
                             .ok();
    orderly ? library_->ncclCommDestroy(handle_) : library_->ncclCommAbort(handle_);
  }
  if (stream_ == nullptr) return;
  const auto passed = std::make_shared<std::promise<void>>();
  const std::future<void> passing = passed->get_future();
  stream_->when_done([passed](const Status& /*status*/) { passed->set_value(); });
  passing.wait();
  stream_ = nullptr;
  divide_f32_ = divide_f64_ = {};
}

}  // namespace opchain::daemon::nccl
