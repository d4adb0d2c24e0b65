// What the CPU device promises beyond the contract.
#include "daemon/devices/cpu/cpu_device.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "core/limits.h"
#include "tests/contract/rig.h"

namespace opchain::testing {
namespace {

using enum DType;
using daemon::Sharing;

std::size_t resident_bytes(std::byte* data, std::size_t bytes) {
  std::vector<unsigned char> pages(bytes / 4096);
  REQUIRE(mincore(data, bytes, pages.data()) == 0);
  return 4096 * std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; });
}

TEST_CASE("1, 2, 3 and 8 threads give the same bits", "[cpu]") {
  Random random(1);
  Numbers values(1100 * 1200);
  for (Number& value : values) value = random.between(-999'999, 999'999) / 333'337.0L;
  const std::vector<Array> inputs = {array(kFloat32, {1100, 1200}, values),
                                     array(kFloat64, {1100, 1200}, values)};
  std::vector<std::vector<std::byte>> first;
  for (const std::size_t threads : {1, 2, 3, 8}) {
    Rig rig(daemon::make_cpu_device({threads}));
    std::vector<std::vector<std::byte>> results;
    for (const Array& x : inputs) {
      const Array transposed = view("matrix_transpose", x);
      results.push_back(rig.run("matmul", {&x, &transposed}).bits());
      const Array row = view("index", x, {.index = {Slice{0, 1}}});
      const Array column = view("index", transposed, {.index = {Slice{}, Slice{0, 1}}});
      const Array shorter = view("index", row, {.index = {Slice{}, Slice{0, 1100}}});
      results.push_back(rig.run("matmul", {&shorter, &x}).bits());
      results.push_back(rig.run("matmul", {&x, &column}).bits());
      results.push_back(rig.run("tanh", {&x}).bits());
      results.push_back(rig.run("sum", {&x}).bits());
      for (const std::int64_t axis : {0, 1})
        results.push_back(rig.run("mean", {&x}, {.axes = Dims{axis}}).bits());
    }
    if (first.empty()) first = results;
    CHECK((results == first));
  }
}

TEST_CASE("math gives the same bits in the body, in the tail and with any stride", "[cpu]") {
  Rig rig(daemon::make_cpu_device({1}));
  Random random(2);
  for (const DType dtype : {kFloat32, kFloat64}) {
    Numbers values(1000);
    for (Number& value : values) value = random.any_value(dtype);
    const Array x = array(dtype, values);
    for (const char* op : {"exp", "log", "tanh"}) {
      const Array whole = rig.run(op, {&x});
      for (const Slice& slice : {Slice{3, 10}, Slice{.step = -1}, Slice{.step = 3}}) {
        const Array part = view("index", x, {.index = {slice}});
        CHECK(same(rig.run(op, {&part}).numbers(),
                   view("index", whole, {.index = {slice}}).numbers()));
      }
    }
  }
}

TEST_CASE("once compiled, small ops of every kind end inline, on a new stream too", "[cpu]") {
  Rig rig(daemon::make_cpu_device({1}));
  const Array x = array(kFloat32, {16, 16}, Numbers(256, 1));
  const Array transposed = view("matrix_transpose", x);
  const Array indices = array(kInt64, {1, 0});
  const auto ends_inline = [&](std::string_view op, const std::vector<const Array*>& inputs,
                               const Attributes& attributes) {
    rig.run(op, inputs, attributes);
    const auto stream = rig.device->make_stream();
    return Pending(*stream, op, inputs, attributes).ended_inline();
  };
  CHECK(!Pending(*rig.stream, "add", {&x, &x}).ended_inline());
  CHECK(ends_inline("add", {&x, &x}, {}));
  CHECK(ends_inline("add", {&x, &transposed}, {}));
  CHECK(ends_inline("eye", {}, {.shape = {4, 4}, .scalars = {0}}));
  CHECK(ends_inline("concat", {&x, &x}, {.axes = Dims{1}}));
  CHECK(ends_inline("take", {&x, &indices}, {.axes = Dims{0}}));
  CHECK(ends_inline("argmax", {&x}, {.axes = Dims{1}}));
  CHECK(ends_inline("matmul", {&x, &transposed}, {}));
  const Array large = view("broadcast_to", x, {.shape = {65536, 16, 16}});
  CHECK(!ends_inline("add", {&large, &x}, {}));
}

TEST_CASE("a brief job ends inline if its stream had the last one too", "[cpu]") {
  Rig rig(daemon::make_cpu_device({1}));
  // One step, and too much to run inline in any case.
  const Array x = array(kFloat32, Numbers(20'000, 1));
  for (int warm = 0; warm < 2; ++warm) rig.run("sort", {&x});
  CHECK(Pending(*rig.stream, "sort", {&x}).ended_inline());
  const auto other = rig.device->make_stream();
  CHECK(!Pending(*other, "sort", {&x}).ended_inline());
}

TEST_CASE("brief jobs are whole, and fail once, whoever joins the pool", "[cpu]") {
  const auto device = daemon::make_cpu_device({GENERATE(std::size_t{1}, 2, 5)});
  Numbers divisors(1024, 3);
  const Array row = array(kInt16, divisors);
  const Array x = view("broadcast_to", row, {.shape = {300, 1024}});
  divisors[1000] = 0;
  const Array faulty = array(kInt16, divisors);
  const auto ones = array(kInt16, x.shape, Numbers(x.size(), 1)).bits();
  const auto is_right = [&](int rounds) {
    const auto stream = device->make_stream();
    for (int round = 0; round < rounds; ++round) {
      const Result<Array> quotient = Pending(*stream, "floor_divide", {&x, &row}).wait();
      if (!quotient.ok() || quotient->bits() != ones) return false;
      if (Pending(*stream, "floor_divide", {&x, &faulty}).wait().ok()) return false;
    }
    return true;
  };
  std::future<bool> beside = std::async(std::launch::async, is_right, 30);
  CHECK(is_right(60));
  CHECK(beside.get());
}

TEST_CASE("released pages serve other sizes, until they are trimmed", "[cpu]") {
  const auto device = daemon::make_cpu_device({1});
  const auto heap = device->make_heap(GENERATE(Sharing::kPrivate, Sharing::kShareable));
  for (const std::size_t size : {2, 3, 5, 8, 12}) heap->note_copied(size * kMiB, 2 * size * kMiB);
  // Keeps the arena mapped, so that its pages can be looked at.
  REQUIRE(heap->allocate(2 * kMiB) != nullptr);
  std::byte* first = heap->allocate(8 * kMiB);
  std::memset(first, 1, 8 * kMiB);
  heap->release(first, 8 * kMiB);
  CHECK(heap->pooled_bytes() == 8 * kMiB);

  std::byte* a = heap->allocate(3 * kMiB);
  std::byte* b = heap->allocate(5 * kMiB);
  CHECK(resident_bytes(a, 3 * kMiB) + resident_bytes(b, 5 * kMiB) == 8 * kMiB);
  heap->release(a, 3 * kMiB);
  heap->release(b, 5 * kMiB);
  std::byte* larger = heap->allocate(12 * kMiB);
  CHECK(heap->pooled_bytes() == 0);
  std::memset(larger, 1, 12 * kMiB);
  heap->release(larger, 12 * kMiB);

  heap->trim(4 * kMiB);
  CHECK(resident_bytes(larger, 12 * kMiB) == 4 * kMiB);
  heap->trim(0);
  CHECK(resident_bytes(larger, 12 * kMiB) == 0);
}

TEST_CASE("a size that was copied twice is shared, in a file that can't be resized", "[cpu]") {
  const auto device = daemon::make_cpu_device({1});
  const auto heap = device->make_heap(Sharing::kShareable);
  heap->note_copied(kMiB, kMiB);
  CHECK(!heap->locate(heap->allocate(kMiB)));
  heap->note_copied(kMiB, kMiB);
  REQUIRE(heap->allocate(kMiB) != nullptr);
  std::byte* data = heap->allocate(kMiB);
  const std::optional<daemon::SharedRegion> region = heap->locate(data);
  REQUIRE(region);
  void* mapped = mmap(nullptr, kMiB, PROT_READ, MAP_SHARED, region->descriptor,
                      static_cast<off_t>(region->offset));
  REQUIRE(mapped != MAP_FAILED);
  std::memset(data, 7, kMiB);
  CHECK(std::memcmp(mapped, data, kMiB) == 0);
  munmap(mapped, kMiB);
  CHECK(ftruncate(region->descriptor, 0) == -1);

  CHECK(!heap->locate(heap->allocate(64)));
  const auto unshared = device->make_heap(Sharing::kPrivate);
  unshared->note_copied(kMiB, 2 * kMiB);
  CHECK(!unshared->locate(unshared->allocate(kMiB)));
}

}  // namespace
}  // namespace opchain::testing
