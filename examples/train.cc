// Trains a 784-256-128-10 network on Fashion-MNIST with Adam, data-parallel over the given workers,
// or else over two that it launches. Each step is one op on each. With a checkpoint, it goes on
// from there, and saves there after each epoch.
#include <opchain/opchain.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <map>
#include <sstream>
#include <utility>

#include "fashion_mnist.h"

namespace oc = opchain;
using oc::Tensor;

namespace {

constexpr char kUsage[] =
    "usage: train [--workers ADDRESS,...] [--epochs N] [--checkpoint FILE.safetensors] "
    "[--data FOLDER]\n";

// Images in a step, which the workers divide.
constexpr std::int64_t kBatch = 128;

// Each layer's weights, and then its biases.
using Network = std::vector<Tensor>;

struct State {
  auto tensors() { return std::tie(network, means, squares); }

  // Calls `visit` on each tensor, with its name in a checkpoint.
  void for_each(const std::function<void(const std::string&, Tensor&)>& visit) {
    for (std::size_t n = 0; n < network.size(); ++n) {
      visit("weights." + std::to_string(n), network[n]);
      visit("means." + std::to_string(n), means[n]);
      visit("squares." + std::to_string(n), squares[n]);
    }
  }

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
State adam(State state, const Network& gradients, const Tensor& count, const Tensor& base_rate) {
  const Tensor rate = base_rate * oc::sqrt(1 - oc::pow(0.999, count)) / (1 - oc::pow(0.9, count));
  for (std::size_t n = 0; n < gradients.size(); ++n) {
    state.means[n] = (0.9 * state.means[n]) + (0.1 * gradients[n]);
    state.squares[n] = (0.999 * state.squares[n]) + (0.001 * oc::square(gradients[n]));
    state.network[n] =
        state.network[n] - (rate * state.means[n] / (oc::sqrt(state.squares[n]) + 1e-8));
  }
  return state;
}

void save(const std::string& path, State state, int epoch) {
  oc::TensorMap tensors{{"epoch", oc::full({}, epoch, state.network[0].device())}};
  state.for_each([&](const std::string& name, const Tensor& tensor) { tensors[name] = tensor; });
  oc::save(path, tensors);
}

// Returns how many epochs it has had.
int restore(const std::string& path, State& state) {
  const oc::Device device = state.network[0].device();
  state.for_each([&](const std::string& name, Tensor& tensor) {
    tensor = oc::load(path, device, {.name = name});
  });
  return static_cast<int>(oc::load(path, device, {.name = "epoch"}).item<std::int64_t>());
}

// The token and the certificates are those that OPCHAIN_CREDENTIALS names.
oc::Cluster open_cluster(const std::string& list) {
  if (list.empty()) return oc::launch(2);
  std::vector<std::string> addresses;
  std::istringstream items(list);
  for (std::string address; std::getline(items, address, ',');) addresses.push_back(address);
  return oc::connect(addresses);
}

void train(const oc::Cluster& cluster, int epochs, const std::string& checkpoint,
           const std::string& folder) {
  const oc::Group group(cluster.devices());
  const std::int64_t share = std::max<std::int64_t>(kBatch / std::ssize(group.devices()), 1);
  const Data data({folder, "train"}, group[0].device()), test({folder, "t10k"}, group[0].device());
  const std::vector<Tensor> images = group.shard(data.images), labels = group.shard(data.labels);

  // The numbers are traced as tensors, so new values need no new trace.
  const auto step = group.function([&](const oc::Rank& rank, State state, const Tensor& first,
                                       const Tensor& count, const Tensor& rate) {
    const auto batch = [&](const auto& shards) {
      return oc::dynamic_slice(shards[rank.index()], first, share);
    };
    const auto [value, gradients] =
        oc::value_and_grad(loss)(state.network, batch(images), batch(labels));
    const Network shared = rank.all_reduce(gradients, oc::Reduction::kMean);
    return std::pair(adam(std::move(state), shared, count, rate), value);
  });

  std::vector<State> states;
  int epoch = 0;
  for (const oc::Device& device : group.devices()) {
    State& state = states.emplace_back(initial_state(device));
    if (std::filesystem::exists(checkpoint)) epoch = restore(checkpoint, state);
  }

  const std::int64_t steps = labels.back().size() / share;
  for (; epoch < epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    Tensor value;
    for (std::int64_t n = 0; n < steps; ++n) {
      // The step gets the last handles on the states, so it updates them in place.
      auto results = step(std::exchange(states, {}), n * share, (epoch * steps) + n + 1,
                          1e-3 * std::pow(0.85, epoch));
      for (auto& [state, ignored] : results) states.push_back(std::move(state));
      value = results[0].second;
    }
    const auto last_loss = value.item<float>();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    const Tensor right = oc::argmax(logits(states[0].network, test.images), 1, true) == test.labels;
    std::printf("epoch %d: loss %.3f, test accuracy %.1f%%, %.2f s, %.0f steps/s\n", epoch + 1,
                last_loss, 100 * oc::mean(right).item<double>(), time.count(),
                static_cast<double>(steps) / time.count());
    if (!checkpoint.empty()) save(checkpoint, states[0], epoch + 1);
  }

  for (std::size_t n = 0; n < states[0].network.size(); ++n) {
    const std::vector<float> weights = states[0].network[n].fetch<float>().get();
    for (std::size_t rank = 1; rank < states.size(); ++rank) {
      if (states[rank].network[n].fetch<float>().get() != weights) {
        throw std::runtime_error("the workers' weights differ");
      }
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::map<std::string, std::string> options = {{"--workers", ""},
                                                {"--epochs", "8"},
                                                {"--checkpoint", ""},
                                                {"--data", fashion_mnist::kDebianFolder}};
  for (int n = 1; n < argc; n += 2) {
    if (n + 1 == argc || !options.contains(argv[n])) {
      std::fputs(kUsage, stderr);
      return 2;
    }
    options[argv[n]] = argv[n + 1];
  }
  try {
    train(open_cluster(options["--workers"]), std::stoi(options["--epochs"]),
          options["--checkpoint"], options["--data"]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "train: %s\n", error.what());
    return 1;
  }
}
