// Modules, kernels and graphs.
#include <algorithm>
#include <cstring>
#include <string_view>

#include "tests/simulator/ptx/program.h"
#include "tests/simulator/state.h"

namespace opchain::simulator::driver {

struct Module {
  Context* context = nullptr;
  std::shared_ptr<Program> program;
  std::map<std::string, CUfunction> functions;
  Clock launches;
  bool unloaded = false;
};

namespace {

struct Function {
  std::shared_ptr<Module> module;
  std::string name;
  const Kernel* kernel = nullptr;
};

struct Graph {
  std::vector<CUgraphNode> nodes;
};

struct Node {
  CUgraph graph = nullptr;
  std::vector<CUgraphNode> dependencies;
  Steps steps;
  bool is_kernel = false;
};

struct Executable {
  Context* context = nullptr;
  Steps steps;
  // Where each node's steps begin.
  std::unordered_map<CUgraphNode, std::size_t> places;
  std::optional<Mark> last_launch;
};

auto& modules = *new Handles<CUmodule, Module>("a module");
auto& functions = *new Handles<CUfunction, Function>("a function, whose module may have gone");
auto& graphs = *new Handles<CUgraph, Graph>("a graph");
auto& nodes = *new Handles<CUgraphNode, Node>("a node, whose graph may have gone");
auto& executables = *new Handles<CUgraphExec, Executable>("an executable graph");

class KernelMemory final : public GlobalMemory {
 public:
  Region resolve(std::uint64_t address, std::size_t bytes, bool write) override {
    std::lock_guard lock(state().mutex);
    const auto allocation = find_allocation(address, bytes);
    if (!allocation || !may_access(*allocation, write)) return {};
    opened_[allocation->base] = allocation;
    return {allocation->base, allocation->size, open_allocation(*allocation)};
  }

  void touched(std::uint64_t base, std::size_t first, std::size_t end, bool write) override {
    std::lock_guard lock(state().mutex);
    record_use(*opened_.at(base), first, end, write);
  }

 private:
  std::map<std::uint64_t, std::shared_ptr<Allocation>> opened_;
};

void run_kernel(const Kernel& kernel, Dimensions grid, Dimensions block,
                std::span<const std::byte> parameter, std::size_t shared_bytes) {
  try {
    KernelMemory memory;
    run(kernel, grid, block, parameter, memory, shared_bytes);
  } catch (const Trap& trap) {
    std::fprintf(stderr, "simulated CUDA: %s\n", trap.what());
    fail(*running->step.context,
         trap.kind == Trap::Kind::kIllegalAddress      ? CUDA_ERROR_ILLEGAL_ADDRESS
         : trap.kind == Trap::Kind::kMisalignedAddress ? CUDA_ERROR_MISALIGNED_ADDRESS
                                                       : CUDA_ERROR_LAUNCH_FAILED);
  } catch (const std::exception& error) {
    misuse(running->step.name + " can't be simulated: " + error.what());
  }
}

template <class Value>
Value read_at(const char* data) {
  Value value;
  std::memcpy(&value, data, sizeof value);
  return value;
}

// A fat binary is a header and then entries, each with a header of its own.
std::string_view ptx_in(const char* image) {
  constexpr std::uint32_t kMagic = 0xba55ed50;
  constexpr std::uint16_t kPtx = 1;
  if (strnlen(image, 4) < 4 || read_at<std::uint32_t>(image) != kMagic) return image;
  if (reinterpret_cast<std::uintptr_t>(image) % 8 != 0) misuse("a fat binary is not aligned to 8");
  const char* entry = image + read_at<std::uint16_t>(image + 6);
  const char* const end = entry + read_at<std::uint64_t>(image + 8);
  while (entry < end) {
    const char* payload = entry + read_at<std::uint32_t>(entry + 4);
    const auto bytes = read_at<std::uint64_t>(entry + 8);
    const std::string_view text(payload, strnlen(payload, bytes));
    if (read_at<std::uint16_t>(entry) == kPtx && text.contains(".address_size")) {
      return text;
    }
    entry = payload + bytes;
  }
  misuse("only a fat binary with uncompressed PTX can be simulated");
}

CUgraphNode add_node(CUgraph graph, std::span<const CUgraphNode> dependencies, Steps steps,
                     bool is_kernel) {
  Graph& owner = *graphs.at(graph);
  for (CUgraphNode dependency : dependencies) {
    require(nodes.at(dependency)->graph == graph, "a dependency is of another graph");
    require(std::ranges::count(dependencies, dependency) == 1, "a dependency is given twice");
  }
  return owner.nodes.emplace_back(nodes.add(std::make_shared<Node>(
      Node{graph, {dependencies.begin(), dependencies.end()}, std::move(steps), is_kernel})));
}

// The latest nodes run as early as they may, so that a missing dependency shows.
Executable flatten(const Graph& graph) {
  Executable flat;
  for (std::vector<CUgraphNode> stack = graph.nodes; !stack.empty();) {
    CUgraphNode handle = stack.back();
    const Node& node = *nodes.at(handle);
    const auto unplaced = std::ranges::find_if(
        node.dependencies, [&](CUgraphNode other) { return !flat.places.contains(other); });
    if (unplaced != node.dependencies.end()) {
      stack.push_back(*unplaced);
      continue;
    }
    stack.pop_back();
    if (flat.places.emplace(handle, flat.steps.size()).second) {
      flat.steps.insert(flat.steps.end(), node.steps.begin(), node.steps.end());
    }
  }
  return flat;
}

}  // namespace

std::shared_ptr<const Step> kernel_step(const CUDA_KERNEL_NODE_PARAMS& launch) {
  const Function& function = *functions.at(launch.func);
  require_context(function.module->context);
  const Dimensions grid{launch.gridDimX, launch.gridDimY, launch.gridDimZ};
  const Dimensions block{launch.blockDimX, launch.blockDimY, launch.blockDimZ};
  const auto within = [](std::uint64_t value, std::uint64_t most) {
    return value >= 1 && value <= most;
  };
  require(within(grid.x, INT32_MAX) && within(grid.y, 65535) && within(grid.z, 65535),
          "the grid is empty or too large");
  require(within(std::uint64_t{block.x} * block.y * block.z, 1024) && block.z <= 64 &&
              accepts_block(*function.kernel, block),
          "the block is empty, or not one that the kernel allows");
  require(launch.sharedMemBytes <= 48 << 10, "too much shared memory");
  std::vector<std::byte> parameter(parameter_bytes(*function.kernel));
  require(!launch.extra && (parameter.empty() || launch.kernelParams),
          "only kernelParams is simulated");
  if (!parameter.empty()) std::memcpy(parameter.data(), launch.kernelParams[0], parameter.size());
  return std::make_shared<Step>(Step{
      &context(), function.name, true, function.module,
      [kernel = function.kernel, grid, block, parameter = std::move(parameter),
       shared = launch.sharedMemBytes] { run_kernel(*kernel, grid, block, parameter, shared); }});
}

void note_launch(Module& module, Stamp stamp) {
  if (module.unloaded) misuse("a graph is launched after one of its modules was unloaded");
  module.launches.add(stamp);
}

CUgraph graph_of(Steps steps) {
  CUgraph graph = graphs.add(std::make_shared<Graph>());
  add_node(graph, {}, std::move(steps), false);
  return graph;
}

}  // namespace opchain::simulator::driver

using namespace opchain::simulator;
using namespace opchain::simulator::driver;

CUresult cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  auto module = std::make_shared<Module>();
  std::string problem;
  try {
    module->program = Program::parse(ptx_in(static_cast<const char*>(image)));
  } catch (const std::exception& error) {
    problem = error.what();
  }
  char* log = nullptr;
  std::size_t log_bytes = 0;
  for (unsigned i = 0; i < count; ++i) {
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = static_cast<char*>(values[i]);
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) {
      log_bytes = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(values[i]));
    }
  }
  if (log) std::snprintf(log, log_bytes, "%s", problem.c_str());
  return call([&] {
    module->context = &context();
    require(module->program != nullptr, problem.c_str(), CUDA_ERROR_INVALID_PTX);
    *handle = modules.add(module);
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return call([&] {
    Module& module = *modules.at(handle);
    require_context(module.context);
    if (!state().host.covers(module.launches)) {
      misuse("the module of " + module.functions.begin()->first +
             " is unloaded without waiting for its kernels");
    }
    module.unloaded = true;
    for (const auto& [name, function] : module.functions) functions.remove(function);
    modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return call([&] {
    const auto& module = modules.at(handle);
    require_context(module->context);
    const Kernel* kernel = module->program->find(name);
    require(kernel, nullptr, CUDA_ERROR_NOT_FOUND);
    CUfunction& known = module->functions[name];
    if (!known) known = functions.add(std::make_shared<Function>(Function{module, name, kernel}));
    *function = known;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream on, void** parameters, void** extra) {
  return call([&] {
    stream_of(on).launch({kernel_step({function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                       shared_bytes, parameters, extra, nullptr, nullptr})});
  });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  return call([&] {
    context();
    require(flags == 0, "unknown flags");
    *graph = graphs.add(std::make_shared<Graph>());
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  // A library's work may own anything, so it is not destroyed under the mutex.
  std::vector<std::shared_ptr<Node>> destroyed;
  return call([&] {
    context();
    for (CUgraphNode node : graphs.at(graph)->nodes) {
      destroyed.push_back(nodes.at(node));
      nodes.remove(node);
    }
    graphs.remove(graph);
  });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* launch) {
  return call(
      [&] { *node = add_node(graph, {dependencies, count}, {kernel_step(*launch)}, true); });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                                  size_t count, CUgraph child) {
  return call([&] {
    context();
    *node = add_node(graph, {dependencies, count}, flatten(*graphs.at(child)).steps, false);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph, unsigned long long flags) {
  return call([&] {
    require(flags == 0, "no flag is simulated");
    auto executable = std::make_shared<Executable>(flatten(*graphs.at(graph)));
    executable->context = &context();
    for (const auto& step : executable->steps) require_context(step->context);
    *handle = executables.add(std::move(executable));
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  std::shared_ptr<Executable> destroyed;
  return call([&] {
    destroyed = executables.at(handle);
    require_context(destroyed->context);
    executables.remove(handle);
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  return call([&] {
    Executable& executable = *executables.at(handle);
    require_context(executable.context);
    const auto place = executable.places.find(node);
    require(nodes.at(node)->is_kernel && place != executable.places.end(),
            "the node is not a kernel of the graph that was instantiated");
    executable.steps[place->second] = kernel_step(*launch);
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream on) {
  return call([&] {
    Stream& stream = stream_of(on);
    Executable& executable = *executables.at(handle);
    require_context(executable.context);
    require(!stream.capture, "the stream is being captured", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (executable.last_launch) stream.wait_for(*executable.last_launch);
    stream.launch(executable.steps);
    executable.last_launch = stream.mark();
  });
}
