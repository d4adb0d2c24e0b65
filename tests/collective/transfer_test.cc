// Large tensors on their way between the client and workers, on each channel.
#include <sys/mman.h>

#include <csignal>
#include <future>

#include "core/system/address.h"
#include "tests/collective/collective_test.h"
#include "tests/support/proxy.h"

namespace {

// Zeros that take no memory until they are written.
class Pages {
 public:
  explicit Pages(std::size_t size)
      : bytes(static_cast<std::uint8_t*>(::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
              size) {
    REQUIRE(static_cast<void*>(bytes.data()) != MAP_FAILED);
  }
  Pages(const Pages&) = delete;
  ~Pages() { ::munmap(bytes.data(), bytes.size()); }

  const std::span<std::uint8_t> bytes;
};

std::size_t available_memory() {
  std::ifstream info("/proc/meminfo");
  for (std::string word; info >> word && word != "MemAvailable:";) {
  }
  std::size_t kibibytes = 0;
  info >> kibibytes;
  return kibibytes * kKiB;
}

// Whether the CPU is to stage its transfers, as a GPU does anyway.
bool each_delay() { return !on_gpu() && GENERATE(false, true); }

// The longest that a small op takes on any device, until told to stop.
std::chrono::duration<double> slowest_call(const std::vector<oc::Device>& devices,
                                           const std::stop_token& stop) {
  std::chrono::duration<double> slowest{};
  eventually(
      [&] {
        for (const oc::Device& device : devices) {
          slowest = std::max(slowest, timed([&] { ints(oc::arange(2, device)); }));
        }
        return stop.stop_requested();
      },
      10 * kPatience);
  return slowest;
}

// Transfers of `x` that are under way side by side, and for each whether it has come out right.
std::vector<oc::Future<std::vector<bool>>> flood(const oc::Tensor& x, const oc::Device& target) {
  const oc::Tensor expected = oc::arange(x.size(), target);
  std::vector<oc::Future<std::vector<bool>>> verdicts;
  while (verdicts.size() < oc::Limits::kStagingSlots + 8) {
    verdicts.push_back(
        oc::Scope().run([&] { return oc::all(x.to_device(target) == expected).fetch<bool>(); }));
  }
  return verdicts;
}

}  // namespace

TEST_CASE("C1: a transfer whose source is killed or stopped fails in time, and names it", "[C1]") {
  const std::string channel = GENERATE(channels());
  const auto [signal, midway] = GENERATE(
      table<int, bool>({{SIGKILL, true}, {SIGSTOP, true}, {SIGKILL, false}, {SIGSTOP, false}}));
  CAPTURE(channel, signal, midway);
  const TestCluster test(2, on_channel(channel, "limits: {peer_timeout: 1s}"));
  WorkerProcess &source = *test.workers[0], &target = *test.workers[1];
  const oc::Device &a = test.devices[0], &b = test.devices[1];
  // A GPU's progress can't be seen, so it gets a transfer that is long enough to be caught.
  const auto resident = [&] {
    return on_gpu() ? target.usage().used_bytes : memory_of(target.process().pid(), "VmRSS");
  };
  const std::int64_t rows = on_gpu() && !on_simulator() ? 16 * kKiB : 256;
  awaited(mebibytes(1, a).to_device(b).fetch());
  REQUIRE(target.becomes_empty());
  const std::size_t before = resident();
  {
    // A reversed view can't be lent, so every byte needs the source.
    const oc::Tensor x =
        midway
            ? oc::flip(oc::broadcast_to(mebibytes(1, a), {rows, kMiB}))
            : oc::broadcast_to(slow_op(test.cluster.devices()[0], 600s).to_device(a), {64, kMiB});
    const oc::Tensor moved = x.to_device(b);
    const oc::Tensor dependant = moved + 1;
    REQUIRE(eventually([&] {
      return midway ? resident() > before + (8 * kMiB) : source.usage().queued_ops >= 4;
    }));
    signal == SIGKILL ? void(source.kill()) : source.process().signal(signal);

    const auto took = timed([&] {
      for (const oc::Tensor& each : {dependant, moved}) {
        const oc::Error error = failure_of(each);
        CHECK(error.code() == ErrorCode::kWorkerLost);
        CHECK_THAT(error.what(), Contains(source.address()));
      }
    });
    CHECK(took < (kSanitized ? 10s : 3s));
    CHECK(eventually([&] { return target.usage().used_bytes == 0; }));
  }
  CHECK(target.becomes_empty());
  // The simulator would take long over the copy that it has begun.
  on_simulator() && signal == SIGSTOP ? void(source.kill()) : source.process().signal(SIGCONT);
  test.cluster.abandon();
}

TEST_CASE("C2: 2^32 + 1 bytes are uploaded, moved and fetched while small calls go on",
          "[C2][heavy]") {
  if (available_memory() < 12 * kGiB) skip("it needs 12 GiB of free memory");
  constexpr std::size_t kBytes = (4 * kGiB) + 1;
  const std::string channel = GENERATE("shm", "tcp");
  CAPTURE(channel);
  const TestCluster test(2, {.flags = {"--channel=" + channel, "--memory-limit=5GiB"}});
  const Pages sent(kBytes), fetched(kBytes);
  // Most of this test's time goes to page faults.
  ::madvise(fetched.bytes.data(), kBytes, MADV_HUGEPAGE);
  // A prime step, so that no two pieces of a transfer are alike.
  for (std::size_t at = 0; at < kBytes; at += 200'003) sent.bytes[at] = 1 + (at % 255);
  sent.bytes.back() = 42;

  std::chrono::duration<double> slowest{};
  {
    const std::jthread caller(
        [&](const std::stop_token& stop) { slowest = slowest_call(test.devices, stop); });
    const oc::Tensor moved =
        oc::from_bytes(std::as_bytes(sent.bytes), DType::kUInt8, {kBytes}, test.devices[0])
            .to_device(test.devices[1]);
    moved.fetch(fetched.bytes).get();
  }
  CHECK(std::memcmp(sent.bytes.data(), fetched.bytes.data(), kBytes) == 0);
  CHECK(slowest.count() < (kSanitized ? 10 : 1));
}

TEST_CASE("C4: views are moved and fetched as dense copies would be", "[C4]") {
  const std::string channel = GENERATE(channels());
  const TestCluster test(2, {.flags = {"--channel=" + channel}, .delayed = each_delay()});
  static const std::int64_t kSide = on_simulator() ? 200 : 600;
  const oc::Tensor x = oc::asarray(iota(kSide * kSide), {kSide, kSide}, test.devices[0]);
  const auto check = [&](const oc::Tensor& view, std::int64_t (*element)(std::int64_t)) {
    Ints expected = iota(view.size());
    for (std::int64_t& value : expected) value = element(value);
    for (const oc::Tensor& each : {view, view.to_device(test.devices[1])}) {
      const oc::HostView host = awaited(each.fetch_view());
      CHECK(host.shape == view.shape());
      CHECK(std::memcmp(host.data.get(), expected.data(), expected.size() * 8) == 0);
      CHECK(std::memcmp(awaited(each.fetch()).data.get(), expected.data(), expected.size() * 8) ==
            0);
    }
  };
  check(oc::matrix_transpose(x), [](std::int64_t n) { return (n % kSide * kSide) + (n / kSide); });
  check(x[{oc::kEllipsis, oc::Slice{.step = 2}}], [](std::int64_t n) { return 2 * n; });
  check(oc::flip(x), [](std::int64_t n) { return (kSide * kSide) - 1 - n; });
  check(x[oc::Slice{7}], [](std::int64_t n) { return n + (7 * kSide); });
}

TEST_CASE("a fetched view keeps its values, whatever becomes of the tensor and its worker",
          "[cpu]") {
  const std::string channel = GENERATE(channels());
  WorkerProcess worker(on_channel(channel, "limits: {pool_idle: 10m}"));
  const oc::Cluster cluster = worker.connect();
  const Ints values = iota(kMiB);
  // A worker lends only the sizes that it has had to copy before.
  for (int n = 0; n < 3; ++n) awaited(oc::arange(kMiB, cluster.devices()[0]).fetch_view());
  oc::Tensor x = oc::asarray(values, cluster.devices()[0]);
  const oc::HostView view = awaited(x.fetch_view());
  x *= 0;
  CHECK(is_all(x, 0));
  const std::size_t tensors_held = channel == "shm" ? 2 : 1;
  CHECK(eventually([&] { return worker.usage().used_bytes / (8 * kMiB) == tensors_held; }));
  CHECK(is_all(oc::ones_like(x), 1));
  worker.kill();
  cluster.abandon();
  CHECK(std::memcmp(view.data.get(), values.data(), kMiB * 8) == 0);
}

TEST_CASE("C10: staged transfers both ways finish beside those of a stalled peer", "[C10][heavy]") {
  // Over shared memory, GPUs would do without staging.
  const std::string channel = on_gpu() ? "tcp" : GENERATE("shm", "tcp");
  const bool recovers = GENERATE(true, false);
  CAPTURE(channel, recovers);
  const TestCluster test(3,
                         {.flags = {"--channel=" + channel},
                          .yaml = "limits: {peer_timeout: 10m}",
                          .delayed = !on_gpu()},
                         10min);
  const oc::Device &hub = test.devices[0], &healthy = test.devices[1], &stalled = test.devices[2];
  const auto exchange = [&](const oc::Device& other, std::int64_t count) {
    auto verdicts = flood(oc::arange(count, other), hub);
    std::ranges::move(flood(oc::arange(count, hub), other), std::back_inserter(verdicts));
    return verdicts;
  };
  const auto all_right = [](auto&& verdicts) {
    return std::ranges::all_of(verdicts,
                               [](auto& each) -> bool { return awaited(std::move(each)).at(0); });
  };

  auto held_up = exchange(stalled, kMiB);
  REQUIRE(eventually([&] {
    return std::min(test.workers[0]->usage().used_bytes, test.workers[2]->usage().used_bytes) >
           64 * kMiB;
  }));
  test.workers[2]->process().signal(SIGSTOP);
  CHECK(all_right(exchange(healthy, 3 * kMany)));
  CHECK(std::ranges::contains(held_up, false, &oc::Future<std::vector<bool>>::ready));

  if (recovers) {
    test.workers[2]->process().signal(SIGCONT);
    CHECK(all_right(held_up));
  } else {
    test.workers[2]->kill();
    // Or else the client would keep its exports to that worker for the whole lease.
    test.workers[2]->restart();
  }
  CHECK(all_right(exchange(healthy, 3 * kMany)));
  CHECK(eventually([&] { return test.workers[0]->usage().used_bytes < kMiB; }));
  test.cluster.abandon();
}

TEST_CASE("an upload and a fetch whose bulk connections break midway go on over gRPC", "[heavy]") {
  const WorkerProcess worker({.flags = {"--channel=tcp"}, .delayed = each_delay()});
  const Proxy control(worker.address(), Proxy::kSamePort);
  Proxy bulk(to_string(bulk_address(oc::parse_address(worker.address()).value_or_throw())),
             Proxy::kSamePort);
  const oc::Cluster cluster = oc::connect({control.address()}, worker.options());
  bulk.cut_at_random(GENERATE(1, 2), 15 * kMiB, kMiB);
  const Ints values = iota(2 * kMiB);
  {
    const oc::Tensor x = oc::asarray(values, devices_under_test(cluster)[0]);
    CHECK(is_all(x - oc::arange(x.size(), x.device()), 0));
    CHECK(bulk.cuts() == 1);

    // The one is appended to piece by piece, and the other is written in place.
    const bool is_same = awaited(x.fetch<std::int64_t>()) == values;
    CHECK(is_same);
    CHECK(std::memcmp(awaited(x.fetch()).data.get(), values.data(), values.size() * 8) == 0);
    CHECK(bulk.cuts() == 3);
  }
  CHECK(worker.becomes_empty());
}
