// Groups of GPUs: beside CPUs, within one worker, and under NCCL.
#include <cmath>

#include "tests/collective/collective_test.h"
#include "tests/collective/network.h"
#include "tests/collective/reference.h"

namespace {

// Up to three.
std::size_t count_gpus(std::size_t least) {
  const std::size_t count = WorkerProcess({.gpus = "auto"}).connect().gpus().size();
  if (count < least) skip("it needs " + std::to_string(least) + " GPUs");
  return std::min<std::size_t>(count, 3);
}

// Workers with a GPU each.
std::vector<WorkerSetup> apart(std::size_t count, WorkerSetup setup = {}) {
  if (OPCHAIN_HAS_NCCL == 0) skip("this build has no NCCL");
  std::vector<WorkerSetup> setups;
  while (setups.size() < count) {
    setup.gpus = std::to_string(setups.size());
    setup.name = "w" + std::to_string(setups.size() + 1);
    setups.push_back(setup);
  }
  return setups;
}

// That of an all-reduce which works.
std::string engine_of(const oc::Group& group) {
  REQUIRE(works(group));
  return group[0].history().back().engine;
}

oc::Error refusal_of_nccl(const std::vector<oc::Device>& devices) {
  CHECK(engine_of(oc::Group(devices)) == "builtin");
  return error_of([&] { const oc::Group group(devices, {.engine = "nccl"}); });
}

// Each round passes a number on, and the ranks go on until their sum is large.
void check_function(const oc::Group& group) {
  const auto step = group.function([](const oc::Rank& rank, const oc::Tensor& start) {
    const auto is_small = [](const oc::Tensor& sum) { return sum[0] < 100; };
    const auto next = [&](const oc::Tensor& sum) { return rank.all_reduce(sum + 1); };
    const oc::Tensor sum = oc::while_loop(is_small, next, rank.all_reduce(start));
    rank.send(sum + rank.index(), (rank.index() + 1) % rank.size());
    const int before = (rank.index() + rank.size() - 1) % rank.size();
    return rank.recv(before, 0, oc::TensorInfo{"", DType::kInt64, sum.shape()}) +
           rank.broadcast(start, 1) - before;
  });
  std::int64_t sum = group.size() * (group.size() + 1) / 2;
  while (sum < 100) sum = (sum + 1) * group.size();
  for (const std::int64_t count : {kFew, kMany}) {
    for (const oc::Tensor& x : step(numbered(group, count))) CHECK(is_all(x, sum + 2));
  }
}

bool nccl_serves(Reduction reduction, DType dtype) {
  if (reduction == Reduction::kMean) return true;
  if (dtype == DType::kBool) return reduction != Reduction::kXor;
  if (dtype == DType::kInt16 || dtype == DType::kUInt16) return false;
  if (reduction == Reduction::kSum || reduction == Reduction::kProduct) return true;
  return reduction < Reduction::kAnd && dtype < DType::kFloat16;
}

// The numbers are such that the order of the ranks makes no difference, and a mean is rounded.
void check_like_cpus(const oc::Group& gpus, const oc::Group& cpus, Reduction reduction,
                     DType dtype) {
  INFO(to_string(reduction) << " of " << to_string(dtype));
  Tensors on_cpus, on_gpus;
  for (int rank = 0; rank < gpus.size(); ++rank) {
    const oc::Device& cpu = cpus.devices()[rank];
    oc::Tensor x = oc::astype((oc::arange(60, cpu) * (rank + 1) + rank) % 7 - 2, dtype);
    if (dtype >= DType::kFloat16) x = oc::where(oc::arange(60, cpu) == rank, NAN, x);
    if (dtype < DType::kFloat16 && reduction == Reduction::kMean) x = x & oc::ones_like(x);
    on_cpus.push_back(x);
    on_gpus.push_back(x.to_device(gpus.devices()[rank]));
  }
  const oc::Tensor wanted = cpus.all_reduce(on_cpus, reduction)[0];
  const auto check = [&](const oc::Tensor& result) {
    const oc::Tensor got = result.to_device(wanted.device());
    CHECK(is_all((got == wanted) | (oc::isnan(got) & oc::isnan(wanted)), 1));
  };
  check(gpus.gather(gpus.reduce_scatter(on_gpus, reduction)));
  check(gpus.reduce(on_gpus, 1, reduction));
  gpus.barrier();
  std::ranges::for_each(gpus.all_reduce(on_gpus, reduction), check);
  CHECK(gpus[0].history().back().engine == (nccl_serves(reduction, dtype) ? "nccl" : "builtin"));
}

// An all-reduce that every rank joins, while the last one's GPU is still at work on its input.
Tensors held_up(const oc::Group& group) {
  REQUIRE(engine_of(group) == "nccl");
  Tensors parts;
  for (const oc::Device& device : group.devices()) {
    parts.push_back(oc::ones({kMany}, DType::kFloat32, device));
  }
  // The kernels are loaded beforehand.
  const oc::Device& last = group.devices().back();
  awaited((parts.back() + slow_op(last, 20ms)).fetch());
  parts.back() = parts.back() + slow_op(last, 20s);
  return group.all_reduce(parts);
}

}  // namespace

TEST_CASE("a group of CPUs and GPUs, some in one worker, matches the reference", "[gpu]") {
  const TestCluster test(2);
  const std::vector<oc::Device> devices = {test.devices[0], test.cluster.devices()[0],
                                           test.devices[1]};
  const oc::Group group(devices);
  check_collectives(group, kMiB);
  check_function(group);
  CHECK_THAT(refusal_of_nccl(devices).what(), Contains("NCCL"));
}

TEST_CASE("ranks that share a GPU use the built-in engine, and are refused NCCL", "[gpu]") {
  const Job job({apart(1)[0], apart(1)[0]});
  CHECK_THAT(refusal_of_nccl(job.devices).what(), Contains("ranks 0 and 1 share one"));
}

TEST_CASE("a GPU's rank without host memory fails its call on every rank, and no later one",
          "[gpu]") {
  const Job job({{.name = "w1", .flags = {"--memory-limit=4MiB"}}, {.name = "w2"}});
  const oc::Group group(job.devices);
  const Tensors large = {mebibytes(5, job.devices[0]), mebibytes(5, job.devices[1])};
  const auto sum =
      group.function([](const oc::Rank& rank, const oc::Tensor& x) { return rank.all_reduce(x); });
  Tensors failed = group.all_reduce(large);
  std::ranges::copy(sum(large), std::back_inserter(failed));
  group[0].send(large[0], 1);
  failed.push_back(group[1].recv(0));
  group[1].send(large[1], 0);
  failed.push_back(group[0].recv(1));
  for (const oc::Tensor& x : failed) {
    const oc::Error error = failure_of(x);
    CHECK(error.code() == ErrorCode::kOutOfMemory);
    CHECK(error.worker() == "w1");
  }
  group[1].send(oc::full({kFew}, 4, job.devices[1]), 0);
  CHECK(is_all(group[0].recv(1), 4));
  CHECK(works(group));
}

TEST_CASE("NCCL is the default for distinct GPUs, and matches the reference", "[gpu]") {
  // The worker's own settings are to win.
  const Job job(apart(count_gpus(1), {.launcher = {"env", "NCCL_SOCKET_IFNAME=nothing",
                                                   "NCCL_RAS_ENABLE=1", "NCCL_COMM_BLOCKING=1"}}));
  {
    const oc::Group group(job.devices);
    check_collectives(group, kMiB);
    for (const oc::CollectiveRecord& record : group[0].history()) {
      const bool is_own =
          record.name == "send" || record.name == "recv" || record.name == "barrier";
      CHECK(record.engine == (is_own ? "builtin" : "nccl"));
    }
    check_same_bits(group, false);
    if (group.size() > 1) check_function(group);
    CHECK(engine_of(oc::Group({job.devices[0]})) == "nccl");
  }
  for (const WorkerProcess& worker : job.workers) CHECK(worker.becomes_empty());
}

TEST_CASE("NCCL reduces as CPUs do, or leaves it to the built-in engine", "[gpu]") {
  const Job job(apart(count_gpus(2)));
  const oc::Group gpus(job.devices, {.engine = "nccl"}), cpus(job.cluster.devices());
  for (int d = static_cast<int>(DType::kBool); d <= static_cast<int>(DType::kFloat64); ++d) {
    for (int r = 0; r <= static_cast<int>(Reduction::kXor); ++r) {
      const auto dtype = static_cast<DType>(d);
      const auto reduction = static_cast<Reduction>(r);
      if (dtype >= DType::kFloat16 && reduction >= Reduction::kAnd) continue;
      check_like_cpus(gpus, cpus, reduction, dtype);
    }
  }
}

TEST_CASE("NCCL serves the GPUs of one worker, whose chains start in any order", "[gpu]") {
  WorkerSetup setup = apart(count_gpus(2))[0];
  setup.gpus = "0,1";
  const TestCluster test(1, setup);
  const oc::Group group(test.cluster.gpus(), {.engine = "nccl"});
  std::vector<Tensors> sums;
  for (int round = 0; round < 40; ++round) {
    oc::Scope().run([&] {
      Tensors parts = numbered(group, 1 + (round % 3 * 1000));
      // By way of the CPU, a part is late.
      oc::Tensor& late = parts[round % 2];
      if (round % 3 == 1) late = late.to_device(test.cluster.devices()[0]).to_device(late.device());
      sums.push_back(group.all_reduce({parts[0] * round, parts[1]}));
    });
  }
  for (int round = 0; round < 40; ++round) {
    for (const oc::Tensor& sum : sums[round]) CHECK(is_all(sum, round + 2));
  }
}

TEST_CASE("a call that fails before the ranks agree leaves NCCL's group working", "[gpu]") {
  const Job job(apart(std::min<std::size_t>(count_gpus(2), 2)));
  const oc::Group group(job.devices, {.timeout = 2s, .engine = "nccl"});
  const Tensors parts = numbered(group, kFew);
  const Tensors odd = {group[0].all_reduce(parts[0]),
                       group[1].all_reduce(parts[1], Reduction::kMax)};
  for (const oc::Tensor& x : odd) CHECK_THAT(failure_of(x).what(), Contains("disagree"));
  for (const oc::Tensor& x :
       group.all_reduce({oc::floor_divide(parts[0], parts[0] - 1), parts[1]})) {
    CHECK(failure_of(x).op() == "floor_divide");
  }
  for (const int rank : {0, 1}) {
    CHECK_THAT(failure_of(group[rank].all_reduce(parts[rank])).what(), Contains("did not join"));
  }
  CHECK(engine_of(group) == "nccl");
}

TEST_CASE("C5: C7: NCCL is aborted at a deadline, a cancellation or the loss of a rank",
          "[gpu][C5][C7]") {
  const ErrorCode cause =
      GENERATE(ErrorCode::kDeadlineExceeded, ErrorCode::kCancelled, ErrorCode::kWorkerLost);
  CAPTURE(cause);
  Job job(apart(std::min<std::size_t>(count_gpus(2), 2)), 2s);
  {
    const oc::Group group(job.devices,
                          {.timeout = cause == ErrorCode::kDeadlineExceeded ? 3s : 0s});
    const oc::Scope scope;
    const oc::Tensor sum = scope.run([&] { return held_up(group)[0]; });
    oc::Future<oc::HostTensor> future = sum.fetch();
    REQUIRE_FALSE(future.wait_for(500ms));
    if (cause == ErrorCode::kCancelled) scope.cancel();
    if (cause == ErrorCode::kWorkerLost) job.workers[1].kill();

    const oc::Error error = error_of([&] { awaited(std::move(future)); });
    CHECK(error.code() == cause);
    if (cause == ErrorCode::kDeadlineExceeded)
      CHECK_THAT(error.what(), Contains("all ranks joined"));
    CHECK_THAT(failure_of(group[0].all_reduce(oc::arange(3, job.devices[0]))).what(),
               Contains("the group has failed"));
  }
  // Only an abort lets the stream pass the buffers.
  CHECK(eventually([&] { return job.workers[0].usage().used_bytes == 0; }, 5s));
  CHECK(engine_of(oc::Group({job.devices[0]})) == "nccl");
  // Its GPU has a long way to go.
  if (cause != ErrorCode::kWorkerLost) job.workers[1].kill();
}

TEST_CASE("if NCCL can't form on one rank, all use the built-in engine", "[gpu]") {
  if (!on_simulator()) skip("it needs the simulator");
  std::vector<WorkerSetup> setups = apart(count_gpus(2));
  setups[1].launcher = {"env", "SIMULATED_NCCL_IFNAME=another"};
  const Job job(setups);
  CHECK_THAT(refusal_of_nccl(job.devices).what(),
             Contains("rank 1 (worker w2), ncclCommInitRankConfig failed"));
}

TEST_CASE("between hosts, NCCL needs a trusted network and uses the listener's interface",
          "[gpu]") {
  if (!on_simulator()) skip("it needs the simulator");
  std::vector<WorkerSetup> setups = apart(2);
  if (!in_own_network()) return;
  const bool is_trusted = GENERATE(true, false);
  const Network network(2, {"10.1.0.", "10.2.0."});
  for (const std::size_t host : {0, 1}) {
    WorkerSetup& setup = setups[host] = network.setup(setups[host].name, host);
    setup.gpus = std::to_string(host);
    setup.launcher.insert(setup.launcher.end(), {"env", "SIMULATED_NCCL_IFNAME==eth0"});
    setup.tcp = is_trusted;
    if (!is_trusted) setup.flags.clear();
  }
  const Job job(setups);
  if (is_trusted) {
    CHECK(engine_of(oc::Group(job.devices)) == "nccl");
  } else {
    CHECK(refusal_of_nccl(job.devices).code() == ErrorCode::kPermissionDenied);
  }
}
