// What every collective engine promises, on every channel, through the public API.
#include <cmath>
#include <random>

#include "tests/collective/collective_test.h"
#include "tests/collective/reference.h"

namespace {

void check_engine(const WorkerSetup& setup, const std::string& engine, const std::string& channel) {
  const TestCluster test(8, setup);
  for (const int ranks : {1, 2, 3, 5, 8}) {
    CAPTURE(engine, channel, ranks);
    const oc::Group group({test.devices.rbegin(), test.devices.rbegin() + ranks},
                          {.engine = engine});
    check_collectives(group, 3 * kMiB);
    for (int rank = 0; rank < ranks; ++rank) {
      for (int other = 0; other < ranks; ++other) {
        if (other != rank) CHECK(group[rank].channel_to(other) == channel);
      }
      const std::vector<oc::CollectiveRecord> history = group[rank].history();
      CHECK(history.size() > 50);
      for (const oc::CollectiveRecord& record : history) {
        CAPTURE(record.name);
        const bool is_message = record.name == "send" || record.name == "recv";
        CHECK(record.engine == (is_message ? "builtin" : engine));
        CHECK_FALSE(record.failed);
      }
    }
    check_same_bits(group, engine == "builtin");
  }
}

bool is_float(DType dtype) { return dtype >= DType::kFloat16; }
bool is_signed(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kInt64; }

// Integers and bools are held as the int64 that they convert to.
std::int64_t wrapped(std::uint64_t value, DType dtype) {
  if (dtype == DType::kBool) return value != 0 ? 1 : 0;
  const std::size_t spare = 64 - (8 * item_size(dtype));
  return is_signed(dtype) ? static_cast<std::int64_t>(value << spare) >> spare
                          : static_cast<std::int64_t>(value << spare >> spare);
}

std::int64_t combined(std::int64_t a, std::int64_t b, Reduction reduction, DType dtype) {
  const auto x = static_cast<std::uint64_t>(a), y = static_cast<std::uint64_t>(b);
  const bool less = is_signed(dtype) ? a < b : x < y;
  if (reduction == Reduction::kMin) return less ? a : b;
  if (reduction == Reduction::kMax) return less ? b : a;
  if (reduction == Reduction::kSum) return wrapped(x + y, dtype);
  if (reduction == Reduction::kProduct) return wrapped(x * y, dtype);
  return reduction == Reduction::kAnd ? a & b : reduction == Reduction::kOr ? a | b : a ^ b;
}

double combined(double a, double b, Reduction reduction, DType /*dtype*/) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  if (reduction == Reduction::kMin) return std::min(a, b);
  if (reduction == Reduction::kMax) return std::max(a, b);
  return reduction == Reduction::kProduct ? a * b : a + b;
}

// Integers are of any size, and wrap. Of the rest, three give an exact result in any order.
template <class T>
T draw(std::mt19937_64& random, DType dtype) {
  if (dtype == DType::kBool) return static_cast<T>(random() % 2);
  if (std::integral<T>) return static_cast<T>(wrapped(random(), dtype));
  if (!is_float(dtype)) return static_cast<T>(3 * (random() % 40));
  return static_cast<T>(random() % 16 == 0 ? NAN : (3.0 * static_cast<double>(random() % 5)) - 6);
}

// The elements are a pattern, `repeats` times over.
template <class T>
void check_reduction(const oc::Group& group, Reduction reduction, DType dtype, int repeats) {
  constexpr std::int64_t kPattern = 3 * 67;
  std::mt19937_64 random(repeats);
  std::vector<T> expected;
  Tensors parts;
  for (const oc::Device& device : group.devices()) {
    std::vector<T> values(kPattern);
    for (T& value : values) value = draw<T>(random, dtype);
    parts.push_back(oc::astype(oc::tile(oc::asarray(values, device), {repeats}), dtype));
    for (std::size_t n = 0; n < expected.size(); ++n) {
      values[n] = combined(expected[n], values[n], reduction, dtype);
    }
    expected = values;
  }
  const bool is_mean = reduction == Reduction::kMean;
  for (T& value : expected) value /= is_mean ? group.size() : 1;

  Tensors results = {group.gather(group.reduce_scatter(parts, reduction)),
                     group.reduce(parts, 1, reduction)};
  // A gather may have another engine, and mustn't be the last to end.
  group.barrier();
  std::ranges::copy(group.all_reduce(parts, reduction), std::back_inserter(results));
  for (const oc::Tensor& result : results) {
    CHECK(result.dtype() == (is_mean && !is_float(dtype) ? DType::kFloat64 : dtype));
    const oc::Tensor got = oc::reshape(oc::astype(result, oc::dtype_of<T>()), {repeats, kPattern});
    const oc::Tensor wanted = oc::asarray(expected, result.device());
    CHECK(is_all((got == wanted) | (oc::isnan(got) & oc::isnan(wanted)), 1));
  }
}

bool ucc_serves(Reduction reduction, DType dtype) {
  if (!is_float(dtype) || reduction == Reduction::kMean) return true;
  return item_size(dtype) > 2 && reduction != Reduction::kMin && reduction != Reduction::kMax;
}

void check_reductions(const WorkerSetup& setup, const std::string& engine) {
  const TestCluster test(3, setup);
  const oc::Group group(test.devices, {.engine = engine});
  for (int d = static_cast<int>(DType::kBool); d <= static_cast<int>(DType::kFloat64); ++d) {
    for (int r = 0; r <= static_cast<int>(Reduction::kXor); ++r) {
      const auto dtype = static_cast<DType>(d);
      const auto reduction = static_cast<Reduction>(r);
      INFO(to_string(reduction) << " of " << to_string(dtype));
      if (is_float(dtype) && reduction >= Reduction::kAnd) {
        const oc::Tensor x = oc::ones({1}, dtype, test.devices[0]);
        CHECK(error_of([&] { group[0].all_reduce(x, reduction); }).cause() == oc::Cause::kDType);
        continue;
      }
      for (const int repeats : {1, 200}) {
        CAPTURE(repeats);
        is_float(dtype) || reduction == Reduction::kMean
            ? check_reduction<double>(group, reduction, dtype, repeats)
            : check_reduction<std::int64_t>(group, reduction, dtype, repeats);
        CHECK(group[2].history().back().engine ==
              (ucc_serves(reduction, dtype) ? engine : "builtin"));
      }
    }
  }
}

}  // namespace

TEST_CASE("the built-in engine's collectives match the reference on each channel", "[heavy]") {
  const std::string channel = GENERATE(group_channels());
  check_engine(on_channel(channel), "builtin", channel);
}

TEST_CASE("UCC's collectives match the reference", "[cpu]") {
  check_engine(with_ucc(), "ucc", "shm");
}

TEST_CASE("the built-in engine has every reduction over every dtype", "[heavy]") {
  check_reductions({}, "builtin");
}

TEST_CASE("UCC has every reduction over every dtype, or leaves it to the built-in engine",
          "[cpu]") {
  check_reductions(with_ucc(), "ucc");
}

TEST_CASE("UCC is refused on a network that isn't trusted", "[cpu]") {
  const TestCluster test(2);
  const oc::Error error = error_of([&] { const oc::Group group(test.devices, {.engine = "ucc"}); });
  CHECK(error.code() == ErrorCode::kPermissionDenied);
  CHECK_THAT(error.what(), Contains("trusted_network"));
  CHECK(works(oc::Group(test.devices)));
}

TEST_CASE("collectives match the reference on devices that end their ops late", "[cpu]") {
  const TestCluster test(3, {.delayed = true});
  check_collectives(oc::Group(test.devices), 3 * kMiB);
}

TEST_CASE("C4: transposed, stepped and reversed views give the results of dense copies",
          "[C4][heavy]") {
  const TestCluster test(3, on_channel(GENERATE(group_channels())));
  const oc::Group group(test.devices);
  for (const Layout layout : {Layout::kTransposed, Layout::kStepped, Layout::kReversed}) {
    CAPTURE(layout);
    check_collectives(group, kMiB, layout);
  }
}

TEST_CASE("collectives split and concatenate along any axis") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const oc::Tensor x = oc::reshape(oc::arange(6, test.devices[1]), {2, 3});
  const oc::Split split{-1, {2, 1}};
  for (const Tensors& parts : {group.scatter(x, split), group.shard(x, 1),
                               group.reduce_scatter(group.replicate(x), Reduction::kMax, split)}) {
    CHECK(ints(parts[0]) == Ints{0, 1, 3, 4});
    CHECK(ints(parts[1]) == Ints{2, 5});
    CHECK(ints(group.gather(parts, 1, 1)) == iota(6));
    for (const oc::Tensor& whole : group.all_gather(parts, 1)) {
      CHECK(whole.shape() == oc::Shape{2, 3});
      CHECK(ints(whole) == iota(6));
    }
  }
}
