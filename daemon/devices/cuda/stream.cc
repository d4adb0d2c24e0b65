// A chain's ops on a GPU. Each is ordered by its buffers, launched, and has then usually ended.
#include <algorithm>
#include <cstring>

#include "core/text.h"
#include "daemon/devices/cuda/gpu.h"

namespace opchain::daemon::cuda {
namespace {

// Of one op, and for one piece of an op with very many launches.
constexpr std::uint64_t kMaxTicks = Limits::kMaxLaunchesAhead / 2;
constexpr std::size_t kMaxLanesAhead = 64;
constexpr std::size_t kMaxKeptScratchBytes = 64 * kMiB;

Status unwanted() { return failure(ErrorCode::kCancelled, "nobody wants it any more"); }

// A rough guess, which only has to tell a long op from a short one.
std::uint64_t ticks_of(std::span<const Call> calls) {
  constexpr double kElementsPerTick = 1 << 20, kProductsPerTick = 1 << 27;
  const Call& call = calls.back();
  auto elements = static_cast<double>(call.output.size());
  double ticks = 0;
  if (call.op.kind == OpKind::kMatmul && !call.inputs[0]->shape.empty()) {
    ticks = elements * static_cast<double>(call.inputs[0]->shape.back()) / kProductsPerTick;
  }
  for (const TensorView* input : call.inputs) {
    if (input != nullptr) elements = std::max(elements, static_cast<double>(input->size()));
  }
  return static_cast<std::uint64_t>(
      std::min<double>(ticks + (elements / kElementsPerTick), kMaxTicks));
}

std::unique_ptr<Job> make_job(std::span<const Call> calls, const Tools& tools) {
  const Call& call = calls.back();
  switch (call.op.kind) {
    case OpKind::kCreate:
      return make_creation_job(call, tools);
    case OpKind::kConcat:
      return make_concat_job(call, tools);
    case OpKind::kGather:
      return make_take_job(call, tools);
    case OpKind::kScatter:
      return make_scatter_job(call, tools);
    case OpKind::kPositions:
      return make_positions_job(call, tools);
    case OpKind::kScan:
      return make_scan_job(call, tools);
    case OpKind::kSort:
      return make_sort_job(call, tools);
    case OpKind::kSearch:
      return make_search_job(call, tools);
    case OpKind::kReduce:
      return make_reduction_job(calls, tools);
    case OpKind::kMatmul:
      return make_matmul_job(call, tools);
    case OpKind::kPointwise:
    case OpKind::kView:
    case OpKind::kAssign:
      break;
  }
  check_invariant(call.op.kind == OpKind::kPointwise, "the runtime does views and assignments");
  return make_pointwise_job(calls, tools);
}

// The buffers of some work. Adding one makes the lane wait for what stands in the way.
class Operands {
 public:
  Operands(Ledger& ledger, Lane& lane) : ledger_(ledger), lane_(lane) {}

  void add(const std::byte* data, Access access) {
    Buffer* const buffer = ledger_.find(data);
    if (buffer == nullptr) return;
    for (const Point& point : buffer->obstacles(access)) lane_.follow(point);
    buffers_.emplace_back(buffer, access);
  }
  void add(std::span<const TensorView* const> views, Access access) {
    for (const TensorView* view : views) {
      if (view != nullptr && view->size() > 0) add(view->data, access);
    }
  }

  // After the work has been given to the lane.
  void note() const {
    for (const auto& [buffer, access] : buffers_) buffer->note(access, lane_.now());
  }

 private:
  Ledger& ledger_;
  Lane& lane_;
  absl::InlinedVector<std::pair<Buffer*, Access>, 4> buffers_;
};

// One run of a job.
struct Run {
  std::shared_ptr<Job> job;
  std::span<const Call> calls;
  Event& done;
  // Whether its launches may be put off.
  bool holds;
  std::vector<Launch> launches = {};
  std::size_t launched = 0;
  std::shared_ptr<std::byte> fault = nullptr;

  const std::atomic<bool>& abandoned() const { return calls.front().abandoned; }
};

class GpuStream final : public Stream {
 public:
  explicit GpuStream(Gpu& gpu) : gpu_(gpu) {}
  ~GpuStream() override {
    if (lane_ == nullptr) return;
    const std::unique_lock lock = gpu_.lanes.lock();
    gpu_.lanes.give_back(*lane_);
  }

  const Lane* lane() const { return lane_; }

  std::optional<Status> enqueue(const Call& call, Event& done) override {
    // Counts that add up to 0 may still be wrong.
    if (call.output.size() == 0 && call.op.kind != OpKind::kPositions) return Status();
    return enqueue(Fused{{&call, 1}}, done);
  }

  std::optional<Status> enqueue(const Fused& fused, Event& done) override {
    Memo own;
    Memo& memo = fused.memo != nullptr ? *fused.memo : own;
    if (memo == nullptr) memo = std::shared_ptr<Job>(make_job(fused.calls, gpu_.tools));
    Run run{std::static_pointer_cast<Job>(memo), fused.calls, done, in_sequence_};
    if (run.job->ready()) return start(std::move(run));

    // A library may load its kernel at the first launch, which can take long, and can fail.
    run.holds = false;
    gpu_.compilers.submit([this, run = std::move(run)]() mutable {
      Status status;
      while (status.ok() && !run.job->ready()) {
        status = run.abandoned() ? unwanted() : run.job->prepare();
      }
      Event& event = run.done;
      conclude(status.ok() ? start(std::move(run)) : status, event);
    });
    return std::nullopt;
  }

  std::optional<Status> enqueue(const Task& task, Event& done) override {
    gpu_.plugins.submit([this, task, &done] { conclude(run_task(task, done), done); });
    return std::nullopt;
  }

  std::optional<Status> read(const Read& read, Event& done) override {
    const std::size_t bytes = read.count * item_size(read.source.dtype);
    if (bytes == 0) return gpu_.context.health();
    const Result<std::shared_ptr<std::byte>> pinned = gpu_.pinned.take(bytes);
    if (!pinned.ok()) return pinned.status();
    const std::unique_lock lock = gpu_.lanes.lock();
    OPCHAIN_RETURN_IF_FAILED(take_lane());
    Operands operands(gpu_.ledger, *lane_);
    operands.add(read.source.data, Access::kRead);
    keep(*pinned);
    OPCHAIN_RETURN_IF_FAILED(gpu_.pack(*lane_, read.source, read.first, read.count, pinned->get()));
    operands.note();

    const auto deliver = [from = *pinned, to = read.host, bytes, &done](Status status) {
      if (status.ok()) std::memcpy(to, from.get(), bytes);
      done.signal(std::move(status));
    };
    gpu_.lanes.await({{lane_->now()}, deliver, &read.abandoned});
    return std::nullopt;
  }

  std::optional<Status> write(const Write& write, Event& done) override {
    if (write.host.empty()) return gpu_.context.health();
    const Result<std::shared_ptr<std::byte>> pinned = gpu_.pinned.take(write.host.size());
    if (!pinned.ok()) return pinned.status();
    std::ranges::copy(write.host, pinned->get());
    const std::unique_lock lock = gpu_.lanes.lock();
    OPCHAIN_RETURN_IF_FAILED(take_lane());
    Operands operands(gpu_.ledger, *lane_);
    operands.add(write.destination, Access::kWrite);
    keep(*pinned);
    OPCHAIN_RETURN_IF_FAILED(
        gpu_.copy(*lane_, write.destination, pinned->get(), write.host.size()));
    operands.note();
    return pace(write.abandoned, done);
  }

  void begin_sequence() override { in_sequence_ = true; }
  void end_sequence() override {
    in_sequence_ = false;
    const std::unique_lock lock = gpu_.lanes.lock();
    if (lane_ != nullptr) lane_->flush();
  }

  bool drained() override {
    const std::unique_lock lock = gpu_.lanes.lock();
    return lane_ == nullptr || lane_->idle() || told_of_loss_;
  }

  std::optional<Status> drain(const std::atomic<bool>& abandoned, Event& done) override {
    const std::unique_lock lock = gpu_.lanes.lock();
    // A loss is told once, to whoever has work that it may have cut short.
    if (lane_ == nullptr || lane_->idle() || told_of_loss_) return Status();
    told_of_loss_ = !gpu_.context.health().ok();
    return gpu_.await({lane_->now()}, abandoned, done);
  }

 private:
  static void conclude(std::optional<Status> ended, Event& done) {
    if (ended) done.signal(*std::move(ended));
  }

  Status take_lane() {
    OPCHAIN_RETURN_IF_FAILED(gpu_.context.health());
    if (lane_ != nullptr) return {};
    const Result<Lane*> lane = gpu_.lanes.take(false);
    if (lane.ok()) lane_ = *lane;
    return lane.status();
  }

  // For the work that comes next. No mark may come between the two, so nothing may be held back.
  void keep(std::shared_ptr<const void> used) {
    lane_->flush();
    lane_->keep(std::move(used));
  }

  std::optional<Status> start(Run run) {
    Workspace workspace;
    if (run.job->can_fail()) {
      Result<std::shared_ptr<std::byte>> pinned = gpu_.pinned.take(sizeof(Fault));
      if (!pinned.ok()) return pinned.status();
      run.fault = std::move(*pinned);
      workspace.fault = new (run.fault.get()) Fault();
    }
    const std::unique_lock lock = gpu_.lanes.lock();
    OPCHAIN_RETURN_IF_FAILED(take_lane());
    if (const std::size_t bytes = run.job->scratch_bytes(); bytes > 0) {
      workspace.scratch = lane_->scratch(bytes);
      OPCHAIN_RETURN_IF_FAILED(gpu_.context.health());
      if (workspace.scratch == nullptr) {
        return failure(ErrorCode::kOutOfMemory, "out of memory on the GPU: wanted {} to work in",
                       format_bytes(bytes));
      }
    }
    Recorder recorder;
    run.job->emit(recorder, workspace);
    run.launches = std::move(recorder.launches);
    return launch(std::move(run));
  }

  // The driver blocks a caller that gets too far ahead, so very many launches go in pieces.
  std::optional<Status> launch(Run run) {
    Operands operands(gpu_.ledger, *lane_);
    for (const Call& call : run.calls) {
      const TensorView* const output = &call.output;
      operands.add(call.inputs, Access::kRead);
      operands.add({&output, 1}, Access::kWrite);
    }
    std::span<Launch> piece = std::span(run.launches).subspan(run.launched);
    piece = piece.first(std::min<std::size_t>(piece.size(), kMaxTicks));
    run.launched += piece.size();
    const std::uint64_t ticks = std::max<std::uint64_t>({1, piece.size(), ticks_of(run.calls)});
    const Status status = lane_->launch(piece, ticks, run.holds && run.fault == nullptr);
    operands.note();
    if (run.fault != nullptr) {
      lane_->keep(run.fault);
      lane_->advance(1);
    }

    const std::atomic<bool>& abandoned = run.abandoned();
    if (status.ok() && run.launched < run.launches.size()) {
      gpu_.lanes.await({{lane_->now()}, go_on(std::move(run)), &abandoned});
      return std::nullopt;
    }
    lane_->trim_scratch(kMaxKeptScratchBytes);
    OPCHAIN_RETURN_IF_FAILED(status);
    if (run.fault == nullptr) return pace(abandoned, run.done);

    const auto judge = [job = run.job, pinned = run.fault, &done = run.done](const Status& ran) {
      const Fault& fault = *reinterpret_cast<const Fault*>(pinned.get());
      done.signal(ran.ok() && fault.raised != 0 ? job->explain(fault) : ran);
    };
    gpu_.lanes.await({{lane_->now()}, judge, &abandoned});
    return std::nullopt;
  }

  std::function<void(Status)> go_on(Run run) {
    return [this, run = std::move(run)](const Status& status) mutable {
      Event& done = run.done;
      if (!status.ok()) return done.signal(status);
      std::unique_lock lock = gpu_.lanes.lock();
      std::optional<Status> ended = launch(std::move(run));
      lock.unlock();
      conclude(std::move(ended), done);
    };
  }

  std::optional<Status> run_task(const Task& task, Event& done) {
    std::unique_lock lock = gpu_.lanes.lock();
    OPCHAIN_RETURN_IF_FAILED(take_lane());
    Operands operands(gpu_.ledger, *lane_);
    operands.add(task.reads, Access::kRead);
    operands.add(task.writes, Access::kWrite);
    CUstream stream = lane_->stream();
    lane_->mark_tail();
    lock.unlock();
    const Status status = task.abandoned ? unwanted() : task.run(stream);
    lock = gpu_.lanes.lock();
    lane_->advance(Lane::kTicksPerMark);
    operands.note();
    OPCHAIN_RETURN_IF_FAILED(status);
    return pace(task.abandoned, done);
  }

  // Ends an op that has been launched, unless the chain is too far ahead of the GPU. That bounds
  // what a cancellation comes too late for, and the GPU still has this op while the next is made.
  std::optional<Status> pace(const std::atomic<bool>& abandoned, Event& done) {
    const std::uint64_t issued = lane_->now().tick;
    // A chain that has gone counts against no limit, so only so many may leave work behind.
    const bool crowded = gpu_.lanes.busy_lanes() > kMaxLanesAhead;
    if (!crowded && issued - lane_->finished() <= Limits::kMaxLaunchesAhead)
      return gpu_.context.health();
    gpu_.lanes.await(
        {.points = {{lane_, crowded ? issued : issued - kMaxTicks - Lane::kTicksPerMark}},
         .done = std::bind_front(&Event::signal, &done),
         .abandoned = &abandoned,
         .pressing = false});
    return std::nullopt;
  }

  Gpu& gpu_;
  Lane* lane_ = nullptr;
  bool in_sequence_ = false;
  bool told_of_loss_ = false;
};

}  // namespace

std::unique_ptr<Stream> make_gpu_stream(Gpu& gpu) { return std::make_unique<GpuStream>(gpu); }

const Lane* lane_of(const Stream& stream) { return static_cast<const GpuStream&>(stream).lane(); }

}  // namespace opchain::daemon::cuda
