#include "daemon/devices/cuda/launches.h"

#include <algorithm>

#include "core/limits.h"

namespace opchain::daemon::cuda {
namespace {

// Launching a graph takes about as long as launching two or three kernels.
constexpr std::size_t kLeastLaunches = 4;
constexpr std::uint64_t kSightingsUntilHot = 3;

std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// It refers to `parameter`, which the driver copies from.
CUDA_KERNEL_NODE_PARAMS node_of(const Launch& launch, void*& parameter) {
  CUDA_KERNEL_NODE_PARAMS node = {};
  node.func = launch.function.handle;
  node.gridDimX = launch.grid.blocks;
  node.gridDimY = launch.grid.blocks_y;
  node.blockDimX = launch.grid.threads;
  node.gridDimZ = node.blockDimY = node.blockDimZ = 1;
  node.kernelParams = &parameter;
  return node;
}

// Launches of one graph wait for each other, so no two streams share one.
std::string shape_of(std::span<const Launch> launches, CUstream stream) {
  std::string shape;
  const auto add = [&](const auto... values) {
    (shape.append(text_of(std::as_bytes(std::span(&values, 1)))), ...);
  };
  add(stream);
  for (const Launch& launch : launches) {
    add(launch.function.handle, launch.grid, launch.bytes.size());
    if (launch.call) shape += launch.bytes;
  }
  return shape;
}

}  // namespace

Status Launch::issue(Context& context, CUstream stream) {
  if (call) return call(stream);
  void* parameter = bytes.data();
  return context.check(
      context.enter().cuLaunchKernel(function.handle, grid.blocks, grid.blocks_y, 1, grid.threads,
                                     1, 1, 0, stream, &parameter, nullptr),
      "cuLaunchKernel");
}

void Recorder::launch(const Function& function, const Grid& grid,
                      std::span<const std::byte> parameter) {
  launches.push_back({function, grid, text_of(parameter), nullptr});
}

void Recorder::call(std::span<const std::byte> identity, std::function<Status(CUstream)> enqueue) {
  launches.push_back({{}, {}, text_of(identity), std::move(enqueue)});
}

// A row of nodes. It may be updated or destroyed while earlier launches of it are still running.
class Replayer::Graph {
 public:
  explicit Graph(Context& context) : context_(context) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() {
    if (executable_ != nullptr) context_.enter().cuGraphExecDestroy(executable_);
    if (graph_ != nullptr) context_.enter().cuGraphDestroy(graph_);
  }

  Status build(std::span<const Launch> launches, CUstream capturing) {
    const Driver& driver = context_.enter();
    OPCHAIN_RETURN_IF_FAILED(context_.check(driver.cuGraphCreate(&graph_, 0), "cuGraphCreate"));
    launches_.assign(launches.begin(), launches.end());
    for (Launch& launch : launches_) OPCHAIN_RETURN_IF_FAILED(append(launch, capturing));
    return context_.check(driver.cuGraphInstantiateWithFlags(&executable_, graph_, 0),
                          "cuGraphInstantiateWithFlags");
  }

  // They have the shape of those that it was built from. After a failure none has been issued.
  Status replay(std::span<const Launch> launches, CUstream stream) {
    const Driver& driver = context_.enter();
    for (std::size_t n = 0; n < launches.size(); ++n) {
      if (launches[n].bytes == launches_[n].bytes) continue;
      launches_[n].bytes = launches[n].bytes;
      void* parameter = launches_[n].bytes.data();
      const CUDA_KERNEL_NODE_PARAMS node = node_of(launches_[n], parameter);
      OPCHAIN_RETURN_IF_FAILED(
          context_.check(driver.cuGraphExecKernelNodeSetParams(executable_, nodes_[n], &node),
                         "cuGraphExecKernelNodeSetParams"));
    }
    return context_.check(driver.cuGraphLaunch(executable_, stream), "cuGraphLaunch");
  }

 private:
  Status append(Launch& launch, CUstream capturing) {
    const Driver& driver = context_.enter();
    const std::size_t waits = nodes_.empty() ? 0 : 1;
    CUgraphNode previous = nodes_.empty() ? nullptr : nodes_.back();
    const CUgraphNode* const after = nodes_.empty() ? nullptr : &previous;
    CUgraphNode& added = nodes_.emplace_back();
    if (!launch.call) {
      void* parameter = launch.bytes.data();
      const CUDA_KERNEL_NODE_PARAMS node = node_of(launch, parameter);
      return context_.check(driver.cuGraphAddKernelNode(&added, graph_, after, waits, &node),
                            "cuGraphAddKernelNode");
    }
    // Relaxed, so that what other threads do meanwhile can't spoil it.
    OPCHAIN_RETURN_IF_FAILED(
        context_.check(driver.cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_RELAXED),
                       "cuStreamBeginCapture"));
    Status status = launch.call(capturing);
    CUgraph child = nullptr;
    const CUresult ended = driver.cuStreamEndCapture(capturing, &child);
    if (status.ok()) status = context_.check(ended, "cuStreamEndCapture");
    if (status.ok()) {
      status = context_.check(driver.cuGraphAddChildGraphNode(&added, graph_, after, waits, child),
                              "cuGraphAddChildGraphNode");
    }
    // The node has a copy.
    if (child != nullptr) driver.cuGraphDestroy(child);
    return status;
  }

  Context& context_;
  // An update names a node of this one, so it has to last.
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
  std::vector<CUgraphNode> nodes_;
  // As the executable has them now. They also keep its modules loaded.
  std::vector<Launch> launches_;
};

Replayer::Replayer(Context& context) : context_(context) {}

Replayer::~Replayer() {
  if (capturing_ != nullptr) context_.enter().cuStreamDestroy(capturing_);
}

Replayer::Entry* Replayer::find(std::span<Launch> launches, CUstream stream) {
  if (launches.size() < kLeastLaunches) return nullptr;
  std::string shape = shape_of(launches, stream);
  if (entries_.size() == Limits::kMaxCudaGraphs && !entries_.contains(shape)) {
    const auto last_seen = [](const auto& entry) { return entry.second.last_seen; };
    entries_.erase(std::ranges::min_element(entries_, {}, last_seen));
  }
  Entry& entry = entries_[std::move(shape)];
  entry.last_seen = ++clock_;
  // It is built once: one that fails would fail again.
  if (++entry.sightings == kSightingsUntilHot) {
    if (capturing_ == nullptr) {
      context_.enter().cuStreamCreateWithPriority(&capturing_, CU_STREAM_NON_BLOCKING, 0);
    }
    auto graph = std::make_unique<Graph>(context_);
    if (capturing_ != nullptr && graph->build(launches, capturing_).ok()) {
      entry.graph = std::move(graph);
    }
  }
  return entry.graph == nullptr ? nullptr : &entry;
}

Status Replayer::issue(std::span<Launch> launches, CUstream stream) {
  if (Entry* const entry = find(launches, stream)) {
    if (entry->graph->replay(launches, stream).ok()) {
      ++replays_;
      return {};
    }
    entry->graph = nullptr;
  }
  for (Launch& launch : launches) OPCHAIN_RETURN_IF_FAILED(launch.issue(context_, stream));
  return {};
}

}  // namespace opchain::daemon::cuda
