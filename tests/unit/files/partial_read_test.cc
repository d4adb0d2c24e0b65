#include <fstream>
#include <random>

#include "core/limits.h"
#include "core/ops/indexing.h"
#include "tests/unit/files/samples.h"

namespace opchain::testing {
namespace {

// A file of random elements, and the same elements in memory to compare with.
struct Sample {
  Sample(DType dtype, const Dims& shape, bool fortran = false)
      : spec{dtype, shape}, strides(dense_strides(shape)) {
    std::vector<std::uint64_t> words((spec.bytes() / 8) + 1);
    std::ranges::generate(words, std::mt19937_64(spec.bytes()));
    data = bytes_of(words).substr(0, spec.bytes());
    if (fortran) {
      strides = dense_strides(Dims(shape.rbegin(), shape.rend()));
      std::ranges::reverse(strides);
    }
    const std::string descr = fmt::format("<u{}", item_size(dtype));
    reader =
        open_bytes(npy_file(npy_dict(descr, to_string(shape), fortran), data)).value_or_throw();
  }

  std::string expected(const Index& index) {
    const Selection part = select(spec.shape, strides, index).value_or_throw();
    auto* first = reinterpret_cast<std::byte*>(data.data()) + (part.offset * item_size(spec.dtype));
    const TensorView view{{spec.dtype, part.shape}, part.strides, first};
    std::string bytes(view.bytes(), '\0');
    copy_elements(view, 0, view.size(), reinterpret_cast<std::byte*>(bytes.data()));
    return bytes;
  }

  // As a bool, to keep megabytes out of a failure's report.
  bool reads_right(const Index& index) { return read_bytes(*reader, 0, index) == expected(index); }

  TensorSpec spec;
  Dims strides;
  std::string data;
  std::unique_ptr<TensorReader> reader;
};

Index random_index(const Dims& shape, std::mt19937_64& random) {
  const auto below = [&](std::int64_t bound) {
    return static_cast<std::int64_t>(random() % bound);
  };
  Index index;
  for (const std::int64_t extent : shape) {
    constexpr std::int64_t kSteps[] = {1, 1, 1, -1, 2, -3, 17, 1500};
    const std::int64_t step = kSteps[below(std::size(kSteps))];
    const auto [low, high] = std::minmax({below(extent), below(extent + 1)});
    const std::int64_t kind = below(6);
    if (kind == 0) {
      index.emplace_back(low);
    } else if (kind <= 2) {
      index.emplace_back(step > 0 ? Slice{low, high, step} : Slice{high, low, step});
    } else {
      index.emplace_back(Slice{.step = step});
    }
    if (below(10) == 0) index.emplace_back(kNewAxis);
  }
  return index;
}

struct Traffic {
  std::size_t bytes = 0;
  std::size_t calls = 0;
};

// What this thread has read so far, by the kernel's count.
Traffic traffic() {
  Traffic total;
  std::ifstream counters("/proc/thread-self/io");
  REQUIRE(counters.is_open());
  std::string key;
  for (std::size_t value = 0; counters >> key >> value;) {
    if (key == "rchar:") total.bytes = value;
    if (key == "syscr:") total.calls = value;
  }
  return total;
}

void check_cost(Sample& sample, const Index& index, Traffic most) {
  constexpr Traffic kCounting = {.bytes = 256, .calls = 2};
  const Traffic before = traffic();
  CHECK(sample.reads_right(index));
  const Traffic after = traffic();
  CHECK(after.bytes - before.bytes <= most.bytes + kCounting.bytes);
  CHECK(after.calls - before.calls <= most.calls + kCounting.calls);
}

TEST_CASE("Any index reads what it selects in memory, in either order") {
  const DType dtype = GENERATE(DType::kUInt8, DType::kUInt16, DType::kUInt32, DType::kUInt64);
  // Rows and columns on both sides of the sizes at which the way of reading changes.
  const Dims shape = GENERATE(Dims{7}, Dims{1'100'000}, Dims{3, 4, 5, 2}, Dims{700, 900},
                              Dims{3, 150'000}, Dims{150'000, 3}, Dims{20'000, 70},
                              Dims{40, 90, 110}, Dims{5, 3, 20'000}, Dims{9000, 11, 9});
  const bool fortran = GENERATE(false, true);
  Sample sample(dtype, shape, fortran);
  CAPTURE(to_string(sample.spec), fortran);

  CHECK(sample.reads_right({}));
  std::mt19937_64 random(sample.spec.bytes());
  for (int round = 0; round < 30; ++round) {
    CAPTURE(round);
    REQUIRE(sample.reads_right(random_index(shape, random)));
  }
}

TEST_CASE("A partial read takes little more than it needs, in few calls") {
  Sample matrix(DType::kUInt32, {512, 4096});
  check_cost(matrix, {}, {.bytes = 8 * kMiB, .calls = 1});
  check_cost(matrix, {Slice{128, 256}}, {.bytes = 2 * kMiB, .calls = 1});
  check_cost(matrix, {Slice{}, Slice{0, 1024}}, {.bytes = 2 * kMiB, .calls = 512});
  check_cost(matrix, {Slice{}, 7}, {.bytes = 2 * kKiB, .calls = 512});
  check_cost(matrix, {Slice{0, 128}, Slice{.step = -2}}, {.bytes = 2 * kMiB, .calls = 2});

  Sample points(DType::kUInt32, {256 * kKiB, 4});
  check_cost(points, {Slice{}, 1}, {.bytes = 4 * kMiB, .calls = 4});

  Sample columns(DType::kUInt32, {4096, 512}, true);
  check_cost(columns, {}, {.bytes = 8 * kMiB, .calls = 8});
  check_cost(columns, {Slice{}, 7}, {.bytes = 16 * kKiB, .calls = 1});
}

TEST_CASE("An index that doesn't fit names the file") {
  const Sample sample(DType::kUInt8, {2, 3});
  check_failure(sample.reader->spec(0, {2}).status(), ErrorCode::kInvalidArgument, "/sample\"");
}

TEST_CASE("An abandoned read ends as cancelled") {
  const Sample sample(DType::kUInt8, {4});
  std::byte out[4];
  check_failure(sample.reader->read(0, {}, out, true), ErrorCode::kCancelled);
}

TEST_CASE("A file that shrinks after it was opened fails the read") {
  const Scratch scratch;
  const std::string path = scratch.write("x.npy", npy_file(npy_dict("|u1", "(4,)"), "abcd"));
  const auto reader = Folder::anywhere()->open(path).value_or_throw();
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1);
  std::byte out[4];
  check_failure(reader->read(0, {}, out, false), ErrorCode::kBadFile, "shrunk");
}

}  // namespace
}  // namespace opchain::testing
