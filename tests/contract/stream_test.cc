// What device.h promises of streams and heaps.
#include <cstring>
#include <deque>

#include "tests/contract/rig.h"

namespace opchain::testing {
namespace {

using enum DType;

// No memory to speak of, and hours of work.
Array endless(const Dims& shape) {
  return view("broadcast_to", array(kFloat32, {1}), {.shape = shape});
}

TEST_CASE("empty tensors and tensors of no dimensions go through ops") {
  ON_EACH_DEVICE(rig);
  for (const Dims& shape : std::vector<Dims>{{}, {0}, {0, 7}, {3, 0}}) {
    const Array x = rig.run("full", {}, {.shape = shape, .scalars = {2.0}});
    const Array y = rig.run("multiply", {&x, &x});
    CHECK(y.shape == shape);
    CHECK(rig.run("sum", {&y}).numbers() == Numbers{shape.empty() ? 4.0 : 0.0});
  }
}

TEST_CASE("a pointwise op can write over its input") {
  ON_EACH_DEVICE(rig);
  for (const std::size_t size : {1, 19, 300'001}) {
    const Array x = array(kInt32, Numbers(size, 3));
    REQUIRE(Pending(*rig.stream, "add", {&x, &x}, {}, &x).wait().ok());
    CHECK(same(x.numbers(), Numbers(size, 6)));
  }
}

TEST_CASE("endless ops hold up no other stream, and end when abandoned", "[cpu]") {
  ON_EACH_DEVICE(rig);
  const Array vector = endless({std::int64_t{1} << 50});
  const Array matrix = endless({64, std::int64_t{1} << 44});
  const std::array streams{rig.device->make_stream(), rig.device->make_stream(),
                           rig.device->make_stream()};
  Pending sum(*streams[0], "sum", {&vector});
  Pending dot(*streams[1], "matmul", {&vector, &vector});
  Pending search(*streams[2], "argmin", {&matrix}, {.axes = Dims{1}});

  const Array x = endless({1 << 20});
  const Array doubled = rig.run("add", {&x, &x});
  CHECK(rig.run("sum", {&doubled}).numbers() == Numbers{1 << 21});
  for (Pending* op : {&sum, &dot, &search}) {
    CHECK(!op->ended());
    op->abandoned = true;
    static_cast<void>(op->wait());
  }
}

TEST_CASE("concurrent streams get their own results") {
  ON_EACH_DEVICE(rig);
  constexpr int kStreams = 8;
  std::deque<Array> inputs;
  std::vector<std::unique_ptr<daemon::Stream>> streams;
  for (int i = 0; i < kStreams; ++i) {
    inputs.push_back(array(kFloat64, {2000, 12, 12}, Numbers(2000 * 144, i)));
    streams.push_back(rig.device->make_stream());
  }
  std::deque<Pending> ops;
  for (int i = 0; i < kStreams; ++i) {
    inputs.push_back(view("matrix_transpose", inputs[i]));
    ops.emplace_back(*streams[i], "matmul", std::vector<const Array*>{&inputs.back(), &inputs[i]});
  }
  for (int i = 0; i < kStreams; ++i) {
    CHECK(same(ops[i].wait().value_or_throw().numbers(), Numbers(2000 * 144, 12 * i * i)));
  }
}

TEST_CASE("a heap's buffers are aligned and disjoint, through reuse and trimming", "[cpu]") {
  ON_EACH_DEVICE(rig);
  for (const auto sharing : {daemon::Sharing::kPrivate, daemon::Sharing::kShareable}) {
    const auto heap = rig.device->make_heap(sharing);
    Random random(11);
    std::vector<std::span<std::byte>> live(300);
    const auto release = [&](std::size_t slot) {
      const std::span<std::byte> buffer = live[slot];
      if (buffer.data() == nullptr) return;
      const std::vector<std::byte> written(buffer.size() + 1, static_cast<std::byte>(slot));
      REQUIRE(std::memcmp(buffer.data(), written.data(), buffer.size()) == 0);
      heap->release(buffer.data(), buffer.size());
    };
    for (int round = 0; round < 5000; ++round) {
      const std::size_t slot = random.between(0, std::ssize(live) - 1);
      release(slot);
      const std::size_t bytes =
          random.between(0, random.pick<std::int64_t>({1, 600, 9000, 9000, 400'000}));
      live[slot] = {heap->allocate(bytes), bytes};
      REQUIRE((live[slot].data() != nullptr &&
               reinterpret_cast<std::uintptr_t>(live[slot].data()) % 64 == 0));
      std::memset(live[slot].data(), static_cast<int>(slot), bytes);
      if (round % 100 == 0) {
        const auto keep = random.pick<std::size_t>({0, 100'000, 1'000'000});
        heap->trim(keep);
        REQUIRE(heap->pooled_bytes() <= keep);
      }
    }
    for (std::size_t slot = 0; slot < live.size(); ++slot) release(slot);
    CHECK(heap->allocate(std::size_t{1} << 60) == nullptr);
  }
}

}  // namespace
}  // namespace opchain::testing
