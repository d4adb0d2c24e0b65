// float32 products on a one-thread worker, alternating with the same on oneDNN in this process.
#include <fmt/core.h>
#include <opchain/opchain.h>

#include <array>
#include <dnnl.hpp>
#include <random>
#include <thread>

#include "bench/measure.h"

// Declared here, as <omp.h> is GCC's own and clang-tidy can't read it.
extern "C" void omp_set_num_threads(int threads);

namespace opchain::bench {
namespace {

constexpr int kRepeats = 15;

// Small integers, so that every order of summing gives the same bits.
std::vector<float> random_matrix(std::int64_t size, std::mt19937& random) {
  std::vector<float> values(size);
  for (float& value : values) value = static_cast<float>(random() % 9) - 4;
  return values;
}

void measure(const Device& device, std::int64_t m, std::int64_t k, std::int64_t n, int burst,
             Samples& samples) {
  std::mt19937 random(1);
  std::vector<float> a = random_matrix(m * k, random);
  std::vector<float> b = random_matrix(k * n, random);
  std::vector<float> c(m * n);
  const Tensor left = asarray(a, {m, k}, device);
  const Tensor right = asarray(b, {k, n}, device);

  // oneDNN has two ways in. Both are timed, with buffers and primitive made beforehand.
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const auto matrix = [&](std::int64_t rows, std::int64_t columns, std::vector<float>& data) {
    return dnnl::memory(
        {{rows, columns}, dnnl::memory::data_type::f32, dnnl::memory::format_tag::ab}, engine,
        data.data());
  };
  const std::unordered_map<int, dnnl::memory> arguments = {{DNNL_ARG_SRC, matrix(m, k, a)},
                                                           {DNNL_ARG_WEIGHTS, matrix(k, n, b)},
                                                           {DNNL_ARG_DST, matrix(m, n, c)}};
  const auto layout = [&](int argument) { return arguments.at(argument).get_desc(); };
#if DNNL_VERSION_MAJOR < 3
  const dnnl::matmul primitive(
      {{layout(DNNL_ARG_SRC), layout(DNNL_ARG_WEIGHTS), layout(DNNL_ARG_DST)}, engine});
#else
  const dnnl::matmul primitive(
      {engine, layout(DNNL_ARG_SRC), layout(DNNL_ARG_WEIGHTS), layout(DNNL_ARG_DST)});
#endif

  const std::string shape = std::to_string(m) + "x" + std::to_string(k) + "x" + std::to_string(n);
  Tensor product;
  for (int repeat = 0; repeat <= kRepeats; ++repeat) {
    const auto time = [&](const std::string& who, auto one, auto wait) {
      const double elapsed = seconds([&] {
        for (int op = 0; op < burst; ++op) one();
        wait();
      });
      if (repeat > 0)
        samples[fmt::format("{} {}", who, shape)].push_back(2e-9 * burst * m * k * n / elapsed);
    };
    time(
        "opchain", [&] { product = opchain::matmul(left, right); },
        [&] { product[{0, 0}].item<float>(); });
    time("primitive", [&] { primitive.execute(stream, arguments); }, [&] { stream.wait(); });
    time(
        "sgemm",
        [&] { dnnl::sgemm('N', 'N', m, n, k, 1, a.data(), k, b.data(), n, 0, c.data(), n); },
        [] {});
  }
  require(product.fetch<float>().get() == c, shape);
}

}  // namespace

Samples matmul() {
  omp_set_num_threads(1);
  const Cluster cluster = launch(1, {.threads = 1});
  Samples samples;
  measure(cluster.devices()[0], 1024, 1024, 1024, 5, samples);
  measure(cluster.devices()[0], 64, 784, 256, 400, samples);
  measure(cluster.devices()[0], 1, 768, 50257, 8, samples);
  return samples;
}

// The products of examples/nearest.cc and nothing else, on two threads as on its two workers.
Samples nearest_floor() {
  constexpr std::int64_t kBlock = 1000, kPixels = 784, kShard = 30'000, kBlocks = 10;
  std::mt19937 random(1);
  const std::vector<float> test = random_matrix(kBlock * kPixels, random);
  const std::vector<float> train = random_matrix(2 * kShard * kPixels, random);
  std::vector<float> scores(2 * kBlock * kShard);
  const auto multiply = [&](std::int64_t shard) {
    omp_set_num_threads(1);
    for (int block = 0; block < kBlocks; ++block) {
      dnnl::sgemm('N', 'T', kBlock, kShard, kPixels, 1, test.data(), kPixels,
                  &train[shard * kShard * kPixels], kPixels, 0, &scores[shard * kBlock * kShard],
                  kShard);
    }
  };
  const double time = seconds([&] {
    const std::jthread other(multiply, 1);
    multiply(0);
  });
  return {{"its matmuls alone", {time}}};
}

}  // namespace opchain::bench
