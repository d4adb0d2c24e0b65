// Trains a 784-256-128-10 network on Fashion-MNIST with Adam. Each step is one op.
//
// usage: train [EPOCHS [FOLDER]]
#include <opchain/opchain.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <utility>

#include "fashion_mnist.h"

namespace oc = opchain;
using oc::Tensor;

namespace {

constexpr std::int64_t kBatch = 128;

// Each layer's weights, and then its biases.
using Network = std::vector<Tensor>;

struct State {
  auto tensors() { return std::tie(network, means, squares); }

  Network network, means, squares;
};

struct Data {
  Data(const fashion_mnist::Set& set, const oc::Device& device)
      : images(oc::asarray(set.images, {std::ssize(set.labels), fashion_mnist::kPixels}, device)),
        labels(oc::asarray(set.labels, {std::ssize(set.labels), 1}, device)) {}

  Tensor images, labels;
};

State initial_state(const oc::Device& device) {
  const std::int64_t widths[] = {fashion_mnist::kPixels, 256, 128, 10};
  State state;
  for (int layer = 0; layer < 3; ++layer) {
    const std::int64_t in = widths[layer], out = widths[layer + 1];
    const Tensor noise =
        oc::random::normal(oc::random::key(layer, device), {in, out}, oc::DType::kFloat32);
    state.network.push_back(noise * std::sqrt(2.0 / static_cast<double>(in)));
    state.network.push_back(oc::zeros({out}, oc::DType::kFloat32, device));
  }
  for (const Tensor& weights : state.network) {
    state.means.push_back(oc::zeros_like(weights));
    state.squares.push_back(oc::zeros_like(weights));
  }
  return state;
}

Tensor logits(const Network& network, const Tensor& images) {
  Tensor x = oc::astype(images, oc::DType::kFloat32) / 255;
  for (std::size_t n = 0; n < network.size(); n += 2) {
    x = oc::matmul(n == 0 ? x : oc::relu(x), network[n]) + network[n + 1];
  }
  return x;
}

Tensor loss(const Network& network, const Tensor& images, const Tensor& labels) {
  return -oc::mean(oc::take_along_axis(oc::log_softmax(logits(network, images)), labels));
}

// `count` is the step's number, from 1.
State adam(State state, const Network& gradients, const Tensor& count) {
  const Tensor rate = 1e-3 * oc::sqrt(1 - oc::pow(0.999, count)) / (1 - oc::pow(0.9, count));
  for (std::size_t n = 0; n < gradients.size(); ++n) {
    state.means[n] = (0.9 * state.means[n]) + (0.1 * gradients[n]);
    state.squares[n] = (0.999 * state.squares[n]) + (0.001 * oc::square(gradients[n]));
    state.network[n] =
        state.network[n] - (rate * state.means[n] / (oc::sqrt(state.squares[n]) + 1e-8));
  }
  return state;
}

void train(int epochs, const std::string& folder) {
  const oc::Cluster cluster = oc::launch(1);
  const oc::Device device = cluster.devices()[0];
  const Data data({folder, "train"}, device), test({folder, "t10k"}, device);

  // The two numbers are traced as tensors, so new values need no new trace.
  const auto step = oc::function([&](State state, const Tensor& first, const Tensor& count) {
    const auto batch = [&](const Tensor& all) { return oc::dynamic_slice(all, first, kBatch); };
    const auto [value, gradients] =
        oc::value_and_grad(loss)(state.network, batch(data.images), batch(data.labels));
    return std::pair(adam(std::move(state), gradients, count), value);
  });

  State state = initial_state(device);
  std::int64_t count = 0;
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    Tensor value;
    for (std::int64_t first = 0; first + kBatch <= data.labels.size(); first += kBatch) {
      // The step gets the last handles on the state, so it updates that in place.
      std::tie(state, value) = step(std::exchange(state, {}), first, ++count);
    }
    const Tensor right = oc::argmax(logits(state.network, test.images), 1, true) == test.labels;
    const auto accuracy = oc::mean(right).item<double>();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::printf("epoch %d: loss %.3f, test accuracy %.1f%%, %.2f s\n", epoch, value.item<float>(),
                100 * accuracy, time.count());
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train(argc > 1 ? std::stoi(argv[1]) : 3, argc > 2 ? argv[2] : fashion_mnist::kDebianFolder);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "train: %s\n", error.what());
    return 1;
  }
}
