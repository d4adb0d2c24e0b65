#include "daemon/devices/cuda/jobs/builtins.h"

#include <bit>

#include "core/limits.h"
#include "core/ops/promotion.h"

// clang-format off
#define OPCHAIN_EMBED(name)                                \
  asm(".pushsection .rodata\n"                             \
      ".balign 16\n"                                       \
      "opchain_" #name "_fatbin:\n"                        \
      ".incbin \"" OPCHAIN_FATBINS "/" #name ".fatbin\"\n" \
      ".popsection");                                      \
  extern "C" __attribute__((visibility("hidden"))) const char opchain_##name##_fatbin[]
// clang-format on

OPCHAIN_EMBED(movement);
OPCHAIN_EMBED(indexing);
OPCHAIN_EMBED(scan);
OPCHAIN_EMBED(sort);
OPCHAIN_EMBED(product);

namespace opchain::daemon::cuda {
namespace {

using kernels::Layout;
static_assert(Layout::kMaxRank == Limits::kMaxRank);

// Enough to keep a GPU busy while the last ones end.
constexpr std::int64_t kMaxBlocksPerMultiprocessor = 64;
constexpr std::uint64_t kWidestUnit = 16;

// In the order of Family.
constexpr std::array<const char*, 5> kImages = {opchain_movement_fatbin, opchain_indexing_fatbin,
                                                opchain_scan_fatbin, opchain_sort_fatbin,
                                                opchain_product_fatbin};

struct Entry {
  Family family;
  const char* name;
};

constexpr auto kEntries = std::to_array<Entry>({
    {Family::kMovement, "pack"},
    {Family::kMovement, "fill"},
    {Family::kMovement, "sequence"},
    {Family::kIndexing, "resolve"},
    {Family::kIndexing, "gather"},
    {Family::kIndexing, "scatter"},
    {Family::kScan, "scan_integers_by_thread"},
    {Family::kScan, "scan_reals_by_thread"},
    {Family::kScan, "scan_integers_by_block"},
    {Family::kScan, "scan_reals_by_block"},
    {Family::kScan, "positions"},
    {Family::kSort, "sort_tiles_32"},
    {Family::kSort, "sort_tiles_64"},
    {Family::kSort, "merge_runs_32"},
    {Family::kSort, "merge_runs_64"},
    {Family::kSort, "search"},
    {Family::kProduct, "multiply_int32"},
    {Family::kProduct, "multiply_int64"},
    {Family::kProduct, "multiply_float32"},
    {Family::kProduct, "multiply_float64"},
});
static_assert(kEntries.size() == static_cast<std::size_t>(Builtin::kCount));

}  // namespace

Status Builtins::load(Family family) {
  if (loaded(family)) return {};
  const std::scoped_lock lock(loading_);
  if (loaded(family)) return {};
  const auto module = context_.load(kImages[static_cast<std::size_t>(family)]);
  if (!module.ok()) return module.status();
  for (std::size_t i = 0; i < kEntries.size(); ++i) {
    if (kEntries[i].family != family) continue;
    Result<Function> function = context_.find(*module, kEntries[i].name);
    if (!function.ok()) return function.status();
    functions_[i] = std::move(*function);
  }
  loaded_ |= bit(family);
  return {};
}

Grid Builtins::grid(std::int64_t blocks) const {
  const std::int64_t most = kMaxBlocksPerMultiprocessor * context_.properties().multiprocessors;
  return {static_cast<unsigned>(std::clamp<std::int64_t>(blocks, 1, most)), kernels::kThreads};
}

void Builtins::fill(Launcher& launcher, const TensorView& dense, const Scalar& value) const {
  std::array<std::byte, sizeof(std::uint64_t)> pattern;
  for (std::size_t at = 0; at < pattern.size(); at += item_size(dense.dtype)) {
    store_scalar(value, dense.dtype, &pattern[at]);
  }
  const auto bytes = static_cast<std::int64_t>(dense.bytes());
  launch(launcher, Builtin::kFill, ceil_div(bytes, kWidestUnit),
         kernels::Fill{dense.data, bytes, std::bit_cast<std::uint64_t>(pattern)});
}

bool BuiltinJob::ready() {
  return std::ranges::all_of(families_, [&](Family family) { return builtins_->loaded(family); });
}

Status BuiltinJob::prepare() {
  for (const Family family : families_) OPCHAIN_RETURN_IF_FAILED(builtins_->load(family));
  return {};
}

void wrap(Layout& layout, std::int64_t extent, std::int64_t stride) {
  if (extent == 1) return;
  if (layout.rank > 0) {
    Layout::Axis& inner = layout.axes[layout.rank - 1];
    if (stride == inner.stride * inner.extent) {
      inner.extent *= extent;
      return;
    }
  }
  layout.axes[layout.rank++] = {extent, stride};
}

Layout layout_of(const TensorView& view, std::size_t first, std::size_t end) {
  Layout layout;
  for (std::size_t axis = std::min(end, view.shape.size()); axis-- > first;) {
    wrap(layout, view.shape[axis], byte_stride(view, axis));
  }
  return layout;
}

std::int64_t size_of(const Layout& layout) {
  std::int64_t size = 1;
  for (int axis = 0; axis < layout.rank; ++axis) size *= layout.axes[axis].extent;
  return size;
}

std::uint64_t stride_bits(const Layout& layout, int first_axis) {
  std::uint64_t bits = 0;
  for (int axis = first_axis; axis < layout.rank; ++axis) bits |= layout.axes[axis].stride;
  return bits;
}

std::int64_t widen_units(Layout& layout, std::int64_t item, std::uint64_t others) {
  Layout::Axis& inner = layout.axes[0];
  if (inner.stride != item) return item;
  const std::int64_t bytes = inner.extent * item;
  const std::int64_t unit =
      std::int64_t{1} << std::countr_zero(kWidestUnit | others | bytes | stride_bits(layout, 1));
  inner = {bytes / unit, unit};
  return unit;
}

std::shared_ptr<Builtins> make_builtins(Context& context) {
  return std::make_shared<Builtins>(context);
}

Status load_packing(Builtins& builtins) { return builtins.load(Family::kMovement); }

void emit_packing(Builtins& builtins, Launcher& launcher, const TensorView& source,
                  std::int64_t first, std::int64_t count, std::byte* out) {
  if (count == 0) return;
  const std::int64_t item = item_bytes(source.dtype);
  kernels::Pack pack{source.data, out, item, first * item, count * item, layout_of(source)};
  pack.unit =
      widen_units(pack.layout, item, address(source.data) | address(out) | pack.first | pack.count);
  pack.first /= pack.unit;
  pack.count /= pack.unit;
  builtins.launch(launcher, Builtin::kPack, pack.count, pack);
}

}  // namespace opchain::daemon::cuda
