// The generator's PTX, as the Toolkit's assembler sees it. No GPU is needed.
#include "daemon/compiler/ptx.h"

#include <catch2/catch.hpp>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "core/ops/promotion.h"
#include "daemon/compiler/reduction_axes.h"
#include "tests/support/scratch.h"

namespace opchain::daemon {
namespace {

using enum DType;
using Catch::Contains;

std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes;
  for (int i = 1; i <= static_cast<int>(kFloat64); ++i) dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

std::string ptx_of(const GpuSpec& spec) {
  const Result<Ptx> ptx = compile_ptx(spec, KernelFolder({}));
  if (!ptx.ok()) FAIL(ptx.status().message());
  return ptx->text;
}

// The assembler's complaints go to the test's own output.
void assemble(const std::string& text) {
  const testing::Scratch scratch;
  const std::filesystem::path source = scratch.path() / "kernel.ptx";
  std::ofstream(source) << text;
  for (const char* target : {"sm_80", "sm_90"}) {
    const std::string command = fmt::format("'{0}' -O1 -Werror -arch {1} -o '{2}.cubin' '{2}'",
                                            OPCHAIN_PTXAS, target, source.native());
    REQUIRE(std::system(command.c_str()) == 0);
  }
}

Node node(const char* op, DType dtype, const decltype(Node::operands)& operands) {
  return {find_op(op), dtype, dtype, operands};
}

// Every node's value is stored, so that none is optimised away.
GpuSpec storing_all(KernelSpec graph) {
  for (std::size_t n = 0; n + 1 < graph.nodes.size(); ++n) {
    graph.stores.push_back({static_cast<std::uint16_t>(graph.inputs.size() + n)});
  }
  return {std::move(graph)};
}

// Each op that takes `dtype`, and astype to each dtype.
KernelSpec every_op(DType dtype) {
  KernelSpec graph{{{dtype}, {dtype}, {dtype}}, {}, {}};
  const TensorSpec operand{dtype, {}};
  for (const OpDef& op : all_ops()) {
    if (op.kind != OpKind::kPointwise) continue;
    const bool casts = op.name == "astype";
    for (const DType to : casts ? all_dtypes() : std::vector{dtype}) {
      Attributes attributes;
      if (op.typing == Typing::kCast) attributes.dtype = to;
      Inferred inferred;
      if (!infer(op, attributes, std::vector(op.arity, &operand), inferred).ok()) continue;
      Node added{&op, inferred.compute, inferred.output.dtype, {0, 1, 2}};
      added.operands.resize(op.arity);
      graph.nodes.push_back(added);
    }
  }
  return graph;
}

GpuSpec fold_spec(Fold fold, DType input, bool across) {
  const DType accumulator = accumulator_dtype(fold, input);
  return {
      .graph = {{{input}}, {{find_op("astype"), input, accumulator, {0}}}, {Stride::kOther, fold}},
      .lanes = static_cast<std::uint8_t>(std::min<std::size_t>(16 / item_size(input), 8)),
      .folded_rank = 1,
      .columns_are_folded = across,
      .output = finds_position(fold) ? kInt64 : input};
}

TEST_CASE("the PTX of every pointwise op and dtype assembles") {
  std::vector<const OpDef*> seen;
  for (const DType dtype : all_dtypes()) {
    INFO(to_string(dtype));
    const KernelSpec graph = every_op(dtype);
    for (const Node& each : graph.nodes) seen.push_back(each.op);
    assemble(ptx_of(storing_all(graph)));
  }
  for (const OpDef& op : all_ops()) {
    INFO(op.name);
    if (op.kind == OpKind::kPointwise) CHECK(std::ranges::contains(seen, &op));
  }
}

TEST_CASE("the PTX of every fold and dtype assembles") {
  // The forms take turns, in a cycle that has no factor in common with the number of dtypes.
  unsigned turn = 0;
  for (const Fold fold :
       {Fold::kSum, Fold::kProduct, Fold::kMin, Fold::kMax, Fold::kArgMin, Fold::kArgMax}) {
    for (const DType dtype : all_dtypes()) {
      INFO("fold " << static_cast<int>(fold) << " of " << to_string(dtype));
      const unsigned form = turn++ % 8;
      GpuSpec spec = fold_spec(fold, dtype, form % 2 == 0);
      spec.wide = form / 2 == 1;
      spec.kept_rank = spec.folded_rank = form < 4 ? 2 : 1;
      if (form / 2 == 2) spec.finish = Finish::kPartials;
      if (fold == Fold::kSum && kind_of(dtype) == Kind::kReal) spec.finish = Finish::kMean;
      if (form == 7) {
        spec.merges = true;
        spec.graph.inputs.push_back({kInt64});
      }
      assemble(ptx_of(spec));
    }
  }
}

TEST_CASE("a kernel of the highest rank with the most operands fits its parameter") {
  KernelSpec graph{{}, {node("add", kFloat32, {0, 1})}, {}};
  graph.inputs.resize(Fused::kMaxOperands - 1, {kFloat32, Stride::kOther});
  const GpuSpec spec{.graph = graph, .lanes = 4, .kept_rank = Limits::kMaxRank, .wide = true};
  CHECK(GpuParameter(spec).words() * sizeof(std::uint64_t) <= 4096);
  assemble(ptx_of(spec));
}

TEST_CASE("dense arrays take 16-byte accesses") {
  for (const DType dtype : all_dtypes()) {
    INFO(to_string(dtype));
    const std::string vector = fmt::format(".global.v{}.{}{}", item_size(dtype) == 8 ? 2 : 4,
                                           dtype == kFloat32 || dtype == kFloat64 ? 'f' : 'u',
                                           item_size(dtype) == 8 ? 64 : 32);
    const std::string text =
        ptx_of({.graph = {{{dtype}, {dtype}}, {node("add", dtype, {0, 1})}, {}},
                .lanes = static_cast<std::uint8_t>(16 / item_size(dtype))});
    CHECK_THAT(text, Contains("ld" + vector) && Contains("st" + vector));
    assemble(text);
  }
  for (const bool across : {false, true}) {
    CHECK_THAT(ptx_of(fold_spec(Fold::kSum, kFloat32, across)),
               Contains("ld.global.v4.f32") && !Contains("atom.") && !Contains("\tred."));
  }
}

TEST_CASE("arithmetic is IEEE's, and neither LLVM nor the driver may contract it") {
  for (const auto& [dtype, type] : {std::pair(kFloat32, "f32"), std::pair(kFloat64, "f64")}) {
    const std::string text = ptx_of({{{{dtype}, {dtype}, {dtype}},
                                      {node("multiply", dtype, {0, 1}), node("add", dtype, {3, 2}),
                                       node("divide", dtype, {4, 0}), node("sqrt", dtype, {5})},
                                      {}}});
    for (const char* instruction : {"mul", "add", "div", "sqrt"}) {
      CHECK_THAT(text, Contains(fmt::format("{}.rn.{}", instruction, type)));
    }
    CHECK_THAT(text, !Contains("fma") && !Contains("ftz") && !Contains("approx"));
  }
}

TEST_CASE("PTX comes from the folder the second time") {
  const testing::Scratch scratch;
  const KernelFolder folder(scratch.path());
  GpuSpec spec{{{{kFloat32}}, {node("exp", kFloat32, {0})}, {}}};
  const Ptx first = *compile_ptx(spec, folder);
  const Ptx second = *compile_ptx(spec, folder);
  CHECK(!first.from_disk);
  CHECK(second.from_disk);
  CHECK(second.text == first.text);
  spec.wide = true;
  CHECK(!compile_ptx(spec, folder)->from_disk);
}

}  // namespace
}  // namespace opchain::daemon
