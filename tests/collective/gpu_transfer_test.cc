// Tensors on their way between GPUs and CPUs, within a worker and between two.
#include "tests/collective/collective_test.h"

namespace {

// Three pieces of a window, of which the last is short.
constexpr std::int64_t kLarge = (oc::Limits::kIpcWindowBytes / 8) + 1001;

// On the host, so that no kernel has a part in it.
bool holds(const oc::Tensor& x, const Ints& expected) {
  return awaited(x.fetch<std::int64_t>()) == expected;
}

void check_views(const oc::Device& from, const oc::Device& to, std::int64_t side) {
  const oc::Tensor x = oc::asarray(iota(side * side), {side, side}, from);
  const auto check = [&](const oc::Tensor& view, const auto& element) {
    Ints expected = iota(view.size());
    for (std::int64_t& value : expected) value = element(value);
    const oc::Tensor moved = view.to_device(to);
    CHECK(moved.device() == to);
    CHECK(moved.shape() == view.shape());
    CHECK(holds(moved, expected));
  };
  check(oc::matrix_transpose(x), [&](std::int64_t n) { return (n % side * side) + (n / side); });
  check(oc::flip(x), [&](std::int64_t n) { return (side * side) - 1 - n; });
  check(x[oc::Slice{7}], [&](std::int64_t n) { return n + (7 * side); });
  check(oc::broadcast_to(x[1], {side, side}), [&](std::int64_t n) { return side + (n % side); });
  check(x[oc::Slice{0, 0}], std::identity());
  check(x[{0, 3}], [](std::int64_t /*n*/) { return 3; });
}

void check_route(const oc::Device& from, const oc::Device& to) {
  CAPTURE(from.name(), to.name());
  const Ints values = iota(kLarge);
  CHECK(holds(oc::asarray(values, from).to_device(to), values));
  check_views(from, to, 101);

  // It comes after the ops that make the tensor, and before those that would overwrite it.
  oc::Tensor x = oc::arange(10'000, from) + 1;
  const oc::Tensor moved = x.to_device(to);
  x *= 0;
  CHECK(holds(moved - 1, iota(10'000)));
}

std::vector<oc::Device> two_gpus(const oc::Cluster& cluster, std::size_t workers) {
  if (cluster.gpus().size() < 2 * workers) skip("it needs two GPUs");
  return cluster.gpus();
}

}  // namespace

TEST_CASE("tensors move between a worker's CPU and its GPU", "[gpu]") {
  const TestCluster test(1);
  const oc::Device cpu = test.cluster.devices()[0], gpu = test.devices[0];
  check_route(cpu, gpu);
  check_route(gpu, cpu);
  CHECK(test.workers[0]->becomes_empty());
}

TEST_CASE("a move within a worker holds up no later op, and passes on a failure", "[gpu]") {
  const TestCluster test(1);
  const oc::Device cpu = test.cluster.devices()[0], gpu = test.devices[0];
  const oc::Scope scope;
  const oc::Tensor never = scope.run([&] { return slow_op(cpu, 600s).to_device(gpu); });
  CHECK(holds(scope.run([&] { return oc::arange(3, gpu); }), {0, 1, 2}));
  scope.cancel();
  CHECK(failure_of(never).code() == ErrorCode::kCancelled);
  CHECK_THAT(failure_of(failing_op(gpu).to_device(cpu)).what(), Contains("floor_divide"));
}

TEST_CASE("tensors move between two GPUs of a worker", "[gpu]") {
  const TestCluster test(1, {.gpus = "all"});
  const std::vector<oc::Device> gpus = two_gpus(test.cluster, 1);
  check_route(gpus[0], gpus[1]);
  check_views(gpus[1], gpus[0], 20);
  CHECK(test.workers[0]->becomes_empty());
}

TEST_CASE("views larger than a window move between GPUs", "[gpu][heavy]") {
  const TestCluster test(2, {.gpus = "all"});
  check_views(test.devices[0], test.devices[1], 2101);
  if (test.cluster.gpus().size() > 2) check_views(test.devices[0], test.cluster.gpus()[1], 2101);
}

TEST_CASE("two workers' GPUs use CUDA IPC if they share memory, and staging otherwise", "[gpu]") {
  const std::string channel = GENERATE(channels());
  CAPTURE(channel);
  const TestCluster test(2, on_channel(channel));
  const std::vector<oc::Device> cpus = test.cluster.devices();
  const oc::Device &a = test.devices[0], &b = test.devices[1];
  const auto by_ipc = [&] { return test.workers[1]->usage().ipc_bytes; };

  check_route(a, b);
  const std::size_t before = by_ipc();
  CHECK((channel == "shm" ? before > kLarge * 8 : before == 0));

  // None of these may take the window, and they use the same connection.
  const Ints values = iota(3 * kMany);
  CHECK(holds(oc::asarray(values, a).to_device(cpus[1]), values));
  CHECK(holds(oc::asarray(values, cpus[0]).to_device(b), values));
  std::vector<bool> flags(100'000);
  flags[77] = true;
  const bool is_same = awaited(oc::asarray(flags, a).to_device(b).fetch<bool>()) == flags;
  CHECK(is_same);
  CHECK(by_ipc() == before);

  CHECK(holds(oc::asarray(values, a).to_device(b), values));
  CHECK(by_ipc() == (channel == "shm" ? before + (values.size() * 8) : 0));
  for (const auto& worker : test.workers) CHECK(worker->becomes_empty());
}

TEST_CASE("more transfers at once than a GPU has windows all arrive", "[gpu]") {
  const TestCluster test(2);
  constexpr std::int64_t kTransfers = 24;
  Tensors sources, moved;
  for (std::int64_t n = 0; n < kTransfers; ++n) {
    sources.push_back(oc::asarray(Ints(kMany, n), test.devices[0]));
  }
  test.cluster.sync();
  for (const oc::Tensor& x : sources) moved.push_back(x.to_device(test.devices[1]));
  for (std::int64_t n = 0; n < kTransfers; ++n) CHECK(holds(moved[n], Ints(kMany, n)));
}

TEST_CASE("a tensor moves to another worker's GPU that isn't the source's", "[gpu]") {
  const TestCluster test(2, {.gpus = "all"});
  check_route(two_gpus(test.cluster, 2)[1], test.devices[1]);
  // Real GPUs may have no peer access.
  if (on_simulator()) CHECK(test.workers[1]->usage().ipc_bytes > kLarge * 8);
}

TEST_CASE("a worker that can't see the source's GPU gets the tensor through staging", "[gpu]") {
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string all = visible == nullptr ? "0" : visible;
  const std::string only_first =
      on_simulator() ? "SIMULATED_GPUS=1" : "CUDA_VISIBLE_DEVICES=" + all.substr(0, all.find(','));
  const WorkerProcess source({.gpus = "all"});
  const WorkerProcess target({.launcher = {"env", only_first}});
  const oc::Cluster cluster = oc::connect({source.address(), target.address()}, source.options());
  const std::vector<oc::Device> gpus = cluster.gpus();
  if (gpus.size() < 3) skip("it needs two GPUs");

  const Ints values = iota(kMany);
  CHECK(holds(oc::asarray(values, gpus[1]).to_device(gpus.back()), values));
  CHECK(target.usage().ipc_bytes == 0);
  CHECK(holds(oc::asarray(values, gpus[0]).to_device(gpus.back()), values));
  CHECK(target.usage().ipc_bytes == kMany * 8UL);
}
