// The generator and its cache, below the device: graphs of several nodes, and other processors.
#include <thread>

#include "daemon/compiler/kernel_cache.h"
#include "tests/contract/rig.h"

namespace opchain::testing {
namespace {

using enum DType;
using namespace daemon;

Node node(std::string_view op, DType dtype, std::initializer_list<std::uint16_t> operands) {
  return {find_op(op), dtype, dtype, operands};
}

// Over dense vectors.
Numbers evaluate(KernelCache& cache, const std::vector<Array>& inputs,
                 const std::vector<Node>& nodes) {
  KernelSpec spec{{}, {nodes.begin(), nodes.end()}, {}};
  std::vector<Operand> operands;
  for (const Array& input : inputs) {
    spec.inputs.push_back({input.dtype});
    operands.push_back({input.data, 0, 0});
  }
  const Array output = allocate({nodes.back().dtype, inputs[0].shape});
  operands.push_back({output.data, 0, 0});
  const std::shared_ptr<Kernel> kernel = cache.find(spec);
  kernel->compile().throw_if_failed();
  REQUIRE(!(*kernel)(operands.data(), 1, output.size()));
  return output.numbers();
}

TEST_CASE("each node of a graph rounds as it would alone, on every vector width", "[cpu]") {
  const std::string processor = GENERATE("", "haswell", "x86-64");
  if (processor == "haswell" && !__builtin_cpu_supports("avx2")) return;
  CAPTURE(processor);
  KernelCache cache({8, processor});
  const auto all = [](DType dtype, Number value) { return array(dtype, Numbers(19, value)); };

  // A fused multiply-add would leave 2^-24.
  CHECK(evaluate(cache, {all(kFloat32, 1 + 0x1p-12), all(kFloat32, 1 + 0x1p-11)},
                 {node("multiply", kFloat32, {0, 0}), node("subtract", kFloat32, {2, 1})}) ==
        Numbers(19, 0));
  CHECK(evaluate(cache, {all(kFloat32, 1.00390625)},
                 {node("astype", kBFloat16, {0}), node("astype", kFloat32, {1})}) ==
        Numbers(19, 1));
  for (const DType half : {kBFloat16, kFloat16}) {
    CHECK(evaluate(cache, {all(half, 2048), all(half, 1)},
                   {node("add", half, {0, 1}), node("subtract", half, {2, 0})}) == Numbers(19, 0));
  }
  CHECK(evaluate(cache, {all(kFloat32, -7), all(kFloat32, 2)},
                 {node("floor_divide", kFloat32, {0, 1})}) == Numbers(19, -4));

  // The float64 halves the number of lanes.
  Numbers values(99);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = i / 37.0L;
  const Array x = array(kFloat32, values);
  const Numbers alone = evaluate(cache, {x}, {node("exp", kFloat32, {0})});
  CHECK(alone.back() == Approx(std::exp(values.back())));
  CHECK(evaluate(cache, {x}, {node("exp", kFloat32, {0}), node("astype", kFloat64, {1})}) == alone);
}

TEST_CASE("threads that ask for one spec share one kernel", "[cpu]") {
  KernelCache cache({});
  std::array<std::shared_ptr<Kernel>, 8> found;
  {
    std::vector<std::jthread> threads(found.size());
    for (std::size_t i = 0; i < found.size(); ++i) {
      threads[i] = std::jthread([&, i] {
        found[i] = cache.find({{{kInt32}}, {node(i % 2 == 0 ? "abs" : "square", kInt32, {0})}, {}});
        found[i]->compile().throw_if_failed();
      });
    }
  }
  for (std::size_t i = 0; i < found.size(); ++i)
    CHECK((found[i]->ready() && found[i] == found[i % 2]));
  CHECK(found[0] != found[1]);
}

TEST_CASE("a full cache forgets its stalest kernel, which its holder can still run", "[cpu]") {
  KernelCache cache({.capacity = 2});
  const auto find = [&](std::string_view op) {
    return cache.find({{{kInt32}}, {node(op, kInt32, {0})}, {}});
  };
  const std::shared_ptr<Kernel> fresh = find("abs");
  const std::shared_ptr<Kernel> stale = find("negative");
  REQUIRE(stale->compile().ok());
  find("abs");
  find("square");
  CHECK(find("abs") == fresh);
  CHECK(find("negative") != stale);

  const Array x = array(kInt32, {5});
  const Operand operands[] = {{x.data, 0, 0}, {x.data, 0, 0}};
  (*stale)(operands, 1, 1);
  CHECK(x.numbers() == Numbers{-5});
}

}  // namespace
}  // namespace opchain::testing
