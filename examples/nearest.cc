// Classifies the Fashion-MNIST test images by their nearest training image, with the training set
// split between two workers.
//
// usage: nearest [FOLDER]
#include <opchain/opchain.h>

#include <chrono>
#include <cstdio>
#include <span>

#include "fashion_mnist.h"

namespace oc = opchain;
using Bytes = std::span<const std::uint8_t>;
using fashion_mnist::kPixels;

namespace {

// Test images at a time.
constexpr std::int64_t kBlock = 1000;

// One image to a row. Centring keeps the sums below small enough to be exact in float32.
oc::Tensor upload(Bytes images, const oc::Device& device) {
  const oc::Tensor pixels = oc::asarray(images, {std::ssize(images) / kPixels, kPixels}, device);
  return oc::astype(pixels, oc::DType::kFloat32) - 128;
}

struct Match {
  oc::Tensor score;
  oc::Tensor label;
};

// One worker's part of the training set.
struct Shard {
  Shard(Bytes train_images, Bytes train_labels, Bytes test_images, const oc::Device& device)
      : train(upload(train_images, device)),
        norms(oc::sum(oc::square(train), 1)),
        labels(oc::asarray(train_labels, device)),
        test(upload(test_images, device)) {}

  // |a - b|² is |a|² - 2a·b + |b|², and the first term doesn't change which b is nearest.
  Match nearest(const oc::Slice& rows) const {
    const oc::Tensor products = oc::matmul(test[rows] * -2, oc::matrix_transpose(train));
    // The worker fuses the sum into the search, so it is never stored.
    const oc::Tensor best = oc::argmin(products + norms, 1, true);
    return {oc::take_along_axis(products, best) + oc::take(norms, best), oc::take(labels, best)};
  }

  oc::Tensor train, norms, labels, test;
};

void classify(const fashion_mnist::Set& train, const fashion_mnist::Set& test) {
  const oc::Cluster cluster = oc::launch(2);
  const oc::Device a = cluster.devices()[0], b = cluster.devices()[1];
  const auto start = std::chrono::steady_clock::now();

  const std::size_t half = train.labels.size() / 2;
  const Bytes images = train.images, labels = train.labels;
  const Shard left(images.first(half * kPixels), labels.first(half), test.images, a);
  const Shard right(images.subspan(half * kPixels), labels.subspan(half), test.images, b);
  const oc::Tensor truth = oc::expand_dims(oc::asarray(test.labels, a), 1);

  // Nothing in this loop waits for a result.
  const std::int64_t total = truth.size();
  std::vector<oc::Future<std::vector<std::int64_t>>> hits;
  for (std::int64_t first = 0; first < total; first += kBlock) {
    const oc::Slice rows{first, first + kBlock};
    const Match here = left.nearest(rows);
    const Match there = right.nearest(rows);
    const oc::Tensor guess =
        oc::where(here.score <= there.score.to_device(a), here.label, there.label.to_device(a));
    hits.push_back(oc::sum(guess == truth[rows]).fetch<std::int64_t>());
  }

  std::int64_t correct = 0, done = 0;
  for (const auto& block : hits) {
    correct += block.get()[0];
    done = std::min(done + kBlock, total);
    std::fprintf(stderr, "\rclassified %ld of %ld images%s", done, total,
                 done == total ? "\n" : "");
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::printf("%ld of %ld correct (%.2f%%) in %.2f s on 2 workers\n", correct, total,
              100.0 * correct / total, time.count());
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::string folder = argc > 1 ? argv[1] : fashion_mnist::kDebianFolder;
    classify({folder, "train"}, {folder, "t10k"});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "nearest: %s\n", error.what());
    return 1;
  }
}
