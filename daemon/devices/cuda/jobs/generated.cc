#include "daemon/devices/cuda/jobs/generated.h"

#include <bit>
#include <cstring>
#include <limits>

#include "daemon/compiler/ptx.h"
#include "daemon/compiler/spec_cache.h"

namespace opchain::daemon::cuda {

class GeneratedKernel : public LazyKernel {
 public:
  GeneratedKernel(GpuSpec spec, Generated& owner) : spec_(std::move(spec)), owner_(owner) {}

  const GpuSpec& spec() const { return spec_; }
  // Needs ready().
  const Function& function() const { return code_.function; }
  Status compile();

 private:
  struct Loaded {
    Function function;
    bool from_disk = false;
  };

  const GpuSpec spec_;
  Generated& owner_;
  Loaded code_;
};

class Generated : public SpecCache<GpuSpec, GeneratedKernel> {
 public:
  // Each is a module in the GPU's memory.
  static constexpr std::size_t kCapacity = 1024;

  Generated(Context& context, const std::string& folder)
      : SpecCache(kCapacity), context_(context), folder_(folder) {}

  std::shared_ptr<GeneratedKernel> find(const GpuSpec& spec) { return find_or_add(spec, *this); }

 private:
  friend GeneratedKernel;

  Context& context_;
  const KernelFolder folder_;
};

Status GeneratedKernel::compile() {
  return make_once(code_, spec_.graph, owner_.counters(), [&]() -> Result<Loaded> {
    const Result<Ptx> ptx = compile_ptx(spec_, owner_.folder_);
    if (!ptx.ok()) return ptx.status();
    const auto module = owner_.context_.load(ptx->text.c_str());
    if (!module.ok()) return module.status();
    Result<Function> function = owner_.context_.find(*module, Ptx::kEntry);
    if (!function.ok()) return function.status();
    return Loaded{std::move(*function), ptx->from_disk};
  });
}

std::shared_ptr<Generated> make_generated(Context& context, const std::string& cache_folder) {
  return std::make_shared<Generated>(context, cache_folder);
}

KernelCounts counts_of(const Generated& generated) {
  const CacheCounters& counters = generated.counters();
  return {counters.hits, counters.loads, counters.compiles};
}

const CompilationLog& log_of(const Generated& generated) { return generated.counters().log; }

namespace {

constexpr std::int64_t kMaxNarrow = std::numeric_limits<std::int32_t>::max();

bool needs_wide_indices(const Loops& loops, std::size_t arrays) {
  if (size_of(loops.kept) > kMaxNarrow || size_of(loops.folded) > kMaxNarrow) return true;
  for (std::size_t array = 0; array < arrays; ++array) {
    std::int64_t reach = 0;
    for (const Loops::Axes* axes : {&loops.kept, &loops.folded}) {
      for (const Axis& axis : *axes) reach += (axis.extent - 1) * std::abs(axis.strides[array]);
    }
    if (reach > kMaxNarrow) return true;
  }
  return false;
}

// A class that makes no difference to the code is kOther, so that fewer kernels are compiled.
void set_stride_classes(GpuSpec& spec, const Axis& columns) {
  KernelSpec& graph = spec.graph;
  classify_operands(graph, columns, 0);
  graph.sink.stride = spec.folds()
                          ? Stride::kOther
                          : classify_output(columns, spec.sink(), graph.nodes.back().dtype);
  // Lanes that lie apart keep the stores to a strided output as close together as they can be.
  const bool vectors = spec.lanes > 1 && (spec.folds() || graph.sink.stride == Stride::kDense);
  const auto reduce = [&](Stride& stride) {
    const bool matters =
        stride == Stride::kUniform ? spec.lanes > 1 : stride == Stride::kDense && vectors;
    if (!matters) stride = Stride::kOther;
  };
  for (Input& input : graph.inputs) reduce(input.stride);
  for (Store& store : graph.stores) reduce(store.stride);
  reduce(graph.sink.stride);
}

}  // namespace

std::int64_t size_of(std::span<const Axis> axes) {
  std::int64_t product = 1;
  for (const Axis& axis : axes) product *= axis.extent;
  return product;
}

GpuSpec gpu_spec_of(const Expression& expression) {
  GpuSpec spec{expression.spec};
  for (std::size_t i = 0; i < spec.graph.inputs.size(); ++i) {
    if (expression.is_scalar(i)) spec.scalars |= 1U << i;
  }
  return spec;
}

GpuSpec conversion_spec(DType from, DType to) {
  return {{{{from}}, {{find_op("astype"), to, to, {0}}}, {}}};
}

Pass::Pass(Generated& generated, GpuSpec spec, const Loops& loops) {
  spec.kept_rank = loops.kept.size();
  spec.folded_rank = loops.folded.size();
  spec.wide = needs_wide_indices(loops, spec.arrays());
  const Axis& columns =
      spec.columns_are_folded ? loops.folded.back() : loops.kept[spec.column_axis()];
  set_stride_classes(spec, columns);

  const GpuParameter parameter(spec);
  words_.resize(parameter.words());
  std::size_t number = 0;
  const auto describe = [&](const Loops::Axes& axes) {
    std::int64_t size = 1;
    for (const Axis& axis : axes) {
      describe_axis(spec, number, axis);
      size *= static_cast<std::int64_t>(words_[parameter.extent(number++)]);
    }
    return size;
  };
  const std::int64_t units = describe(loops.kept);
  set(GpuParameter::kUnits, units);
  set(GpuParameter::kColumns, columns.extent);
  if (spec.folds()) {
    set(GpuParameter::kSteps, describe(loops.folded));
    set(GpuParameter::kTeamBits, std::countr_zero(loops.team));
  }
  // Each unit has an element of the output, and no GPU's memory holds 2^31 blocks of those.
  grid_ = {static_cast<unsigned>(ceil_div(units, GpuSpec::kThreads / loops.team)),
           GpuSpec::kThreads, loops.parts};
  kernel_ = generated.find(spec);
}

void Pass::describe_axis(const GpuSpec& spec, std::size_t number, const Axis& axis) {
  const GpuParameter parameter(spec);
  const bool columns = number == spec.column_axis();
  for (std::size_t array = 0; array < spec.arrays(); ++array) {
    words_[parameter.stride(number, array)] = axis.strides[array];
    const Input kind = spec.array(array);
    if (!columns && kind.stride == Stride::kDense) {
      rows_are_aligned_ &= axis.strides[array] % std::int64_t{spec.access_bytes(kind.dtype)} == 0;
    }
  }
  const std::uint64_t extent = columns ? ceil_div(axis.extent, spec.lanes) : axis.extent;
  words_[parameter.extent(number)] = extent;
  if (!parameter.has_multipliers() || extent == 0) return;

  // Granlund and Montgomery, "Division by invariant integers using multiplication" (1994).
  __extension__ using Wide = unsigned __int128;
  const auto shift = std::bit_width(extent - 1);
  const Wide excess = (std::uint64_t{1} << shift) - extent;
  words_[parameter.multiplier(number)] = ((excess << (spec.wide ? 64 : 32)) / extent) + 1;
  words_[parameter.shift(number)] = shift;
}

bool Pass::ready() const { return kernel_->ready(); }

Status Pass::prepare() {
  if (std::span(words_).size_bytes() > Launcher::kMaxParameterBytes) {
    return failure(ErrorCode::kLimitExceeded, "a kernel can't take {} arrays of rank {}",
                   kernel_->spec().arrays(), kernel_->spec().rank());
  }
  return kernel_->compile();
}

void Pass::emit(Launcher& launcher, std::span<std::byte* const> origins, Fault* fault) {
  const GpuSpec& spec = kernel_->spec();
  const GpuParameter parameter(spec);
  bool aligned = rows_are_aligned_;
  bool any_dense = false;
  for (std::size_t array = 0; array < spec.arrays(); ++array) {
    const Input kind = spec.array(array);
    std::uint64_t& word = words_[parameter.origin(array)];
    if (spec.is_scalar(array)) {
      std::memcpy(&word, origins[array], item_size(kind.dtype));
      continue;
    }
    word = reinterpret_cast<std::uintptr_t>(origins[array]);
    if (kind.stride != Stride::kDense) continue;
    any_dense = true;
    aligned &= word % spec.access_bytes(kind.dtype) == 0;
  }
  // Without vector accesses, it is neighbouring threads that should take neighbouring columns.
  const bool vectors = any_dense && aligned;
  set(GpuParameter::kWholeGroups, vectors ? words_[GpuParameter::kColumns] / spec.lanes : 0);
  set(GpuParameter::kGroupStep, vectors ? spec.lanes : 1);
  set(GpuParameter::kLaneStep, vectors ? 1 : words_[parameter.extent(spec.column_axis())]);
  static_assert(offsetof(Fault, raised) == 0);
  set(GpuParameter::kFault, reinterpret_cast<std::uintptr_t>(fault));
  launcher.launch(kernel_->function(), grid_, std::as_bytes(std::span(words_)));
}

}  // namespace opchain::daemon::cuda
