// opchainctl why, on real workers that are held up in each way.
#include <csignal>

#include "tests/diagnosis/diagnosis_test.h"
#include "tests/support/proxy.h"

namespace {

// The document, once it has a job whose causes are exactly these and that `is_ripe`.
Json await_causes(
    Words command, const Json& causes,
    const std::function<bool(const Json&)>& is_ripe = [](const Json&) { return true; }) {
  command.push_back("--json");
  Json document;
  const bool found = eventually([&] {
    document = Json::parse(run(command).out);
    const Json& jobs = document.at("jobs");
    return !jobs.empty() && column(jobs[0]["causes"], "cause") == causes && is_ripe(jobs[0]);
  });
  INFO(document.dump(2));
  REQUIRE(found);
  return document["jobs"][0];
}

// The same for one cause, whose path leads over these workers.
Json await_cause(const Words& command, const std::string& cause, const Words& workers) {
  return await_causes(command, Json::array({cause}), [&](const Json& job) {
    return column(job["causes"][0]["path"], "worker") == Json(workers);
  })["causes"][0];
}

// Cancels what a test leaves stuck, so that its cluster can close.
struct Stuck : oc::Scope {
  Stuck() = default;
  Stuck(const Stuck&) = delete;
  Stuck& operator=(const Stuck&) = delete;
  ~Stuck() { cancel(); }
};

oc::Tensor small(const oc::Device& device) { return oc::arange(4, device); }

}  // namespace

TEST_CASE("an idle cluster says that nothing waits") {
  const WorkerProcess worker;
  CHECK(ctl_text(worker, {"why"}) == "Nothing waits.\n");
  const oc::Cluster job = start_job("resting", {&worker});
  CHECK_THAT(ctl_text(worker, {"why"}), Catch::StartsWith("Nothing waits.\nJob resting"));
  CHECK(ctl_json(worker, {"why", "--job", "resting"})["jobs"][0]["causes"].empty());
  check_exit(ctl(worker, {"why", "--job", "other"}), 4, "there is no job \"other\"");
}

TEST_CASE("waits are followed over three workers to the op that is running") {
  const TestCluster test(3);
  const Stuck scope;
  oc::Tensor x;
  scope.run([&] {
    x = slow_op(test.devices[0], 1h).to_device(test.devices[1]) + 1;
    x = x.to_device(test.devices[2]);
    for (int op = 0; op < 100; ++op) x = x + 1;
  });
  // The request for each tensor waits at its source.
  const Words path{"w3", "w3", "w2", "w2", "w2", "w1", "w1"};
  const Json cause = await_cause(on_all(test, {"why"}), "running", path);
  CHECK(cause["path"][6]["op"].get<std::string>().starts_with("sum(float32("));
  CHECK(cause["ops"] >= 107);

  SECTION("and shown once that has taken a second") {
    await_causes(on_all(test, {"why"}), {"running"},
                 [](const Json& job) { return job["causes"][0]["age_ms"] >= 1000; });
    CHECK_THAT(run(on_all(test, {"why"})).out,
               Contains("RUNNING (") && Contains("4096)) on w1 is running on cpu:0") &&
                   Contains("waits for an input, with 99 behind it") && !Contains("progress"));
  }
  SECTION("however their addresses are spelled") {
    const Proxy other_name(test.workers[0]->address());
    const Words words = also(*test.workers[1], {"--worker", other_name.address(), "why"});
    await_cause(ctl_command(*test.workers[2], words), "running", path);
  }
  SECTION("or to a worker that wasn't asked") {
    const Words command = ctl_command(*test.workers[2], also(*test.workers[1], {"why"}));
    const Json beyond = await_cause(command, "worker_not_asked", {"w3", "w3", "w2", "w2", "w2"});
    CHECK(beyond["peer_address"] == test.workers[0]->address());
  }
  SECTION("or to one that doesn't answer") {
    test.workers[0]->process().signal(SIGSTOP);
    const Finished finished = run(on_all(test, {"--timeout", "2s", "why"}));
    test.workers[0]->process().signal(SIGCONT);
    CHECK(finished.status == 3);
    CHECK_THAT(finished.out, Contains("UNREACHABLE WORKER") &&
                                 Contains(test.workers[0]->address() + " is waited for"));
  }
}

TEST_CASE("an input, a chain id and an upload's data that never came are named") {
  const WorkerProcess worker;
  RawSession raw(worker);
  REQUIRE(raw.open().ok());
  const Words why = ctl_command(worker, {"why"});

  SECTION("an input") {
    REQUIRE(raw.execute("name: 'negative' inputs: 7 outputs: 8 out_chain: 9").ok());
    REQUIRE(raw.execute("name: 'negative' inputs: 8 outputs: 10 in_chain: 9").ok());
    REQUIRE(raw.execute("name: 'negative' inputs: 10 outputs: 11").ok());
    const Json cause = await_cause(why, "missing_input", {"w", "w"});
    CHECK(cause["object"] == 7);
    CHECK(cause["ops"] == 3);
    await_causes(why, {"missing_input"},
                 [&](const Json& job) { return job["causes"][0]["age_ms"] > cause["age_ms"]; });
  }
  SECTION("a chain id") {
    REQUIRE(raw.execute("name: 'negative' inputs: 7 outputs: 8 in_chain: 5").ok());
    CHECK(await_cause(why, "missing_input", {"w"})["chain"] == 5);
  }
  SECTION("an upload's data, whose client then disconnects") {
    std::optional<RawStream> stream(raw);
    stream->send(
        "sequence: 1 ops {name: 'upload' outputs: 1 data: '12345678' "
        "attributes {dtype: INT64 shape: 4}}");
    const Json cause = await_cause(why, "idle_client", {"w"});
    CHECK(cause["received_bytes"] == 8);
    CHECK(cause["bytes"] == 32);
    stream.reset();
    CHECK(await_cause(why, "disconnected_client", {"w"})["lease_left_ms"] > 0);
  }
}

TEST_CASE("an absent rank is named, and so is what keeps it") {
  const TestCluster test(3);
  const oc::Group group(test.devices);
  const Words why = on_all(test, {"why"});
  const Stuck scope;
  const auto reduce_on = [&](int rank) {
    return scope.run([&] { return group[rank].all_reduce(small(test.devices[rank])); });
  };

  SECTION("its client is busy elsewhere, and then idle") {
    reduce_on(0);
    reduce_on(1);
    std::jthread chatter([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(20ms)) small(test.devices[0]);
    });
    const Json busy = await_causes(why, {"absent_rank"},
                                   [](const Json& job) { return job["causes"][0]["ops"] == 2; });
    CHECK(busy["causes"][0]["ranks"] == Json::parse(R"([{"rank": 2, "worker": "w3"}])"));
    CHECK(busy["causes"][0]["missing"] == 1);
    chatter = {};
    CHECK(await_causes(why, {"idle_client"})["causes"][0]["idle_ms"] >= 1000);
    CHECK_THAT(run(why).out, Contains("has not issued all_reduce(int64(4,), sum) on rank 2 (w3)"));
  }
  SECTION("it is behind a transfer from a worker that computes") {
    const oc::Group pair({test.devices[0], test.devices[1]});
    scope.run([&] {
      const oc::Tensor late = slow_op(test.devices[2], 1h).to_device(test.devices[1]);
      pair.all_reduce({oc::sum(oc::ones({1}, oc::DType::kFloat32, test.devices[0])), late});
    });
    await_cause(why, "running", {"w1", "w2", "w2", "w3", "w3"});
  }
  SECTION("its call of a function is queued") {
    const auto step = group.function(
        [](const oc::Rank& rank, const oc::Tensor& x) { return rank.all_reduce(x * 2); }, "step");
    std::vector<oc::Tensor> parts;
    parts.reserve(test.devices.size());
    for (const oc::Device& device : test.devices) parts.push_back(small(device));
    step(parts);
    scope.run([&] {
      slow_op(test.devices[2], 1h);
      step(parts);
    });
    const Json cause = await_cause(why, "running", {"w2", "w3"});
    CHECK_THAT(cause["path"][0]["op"], Contains("all_reduce(int64(4,), sum) in call of step"));
  }
  SECTION("its worker wasn't asked") {
    reduce_on(0);
    reduce_on(1);
    const Words two = ctl_command(*test.workers[0], also(*test.workers[1], {"why"}));
    await_causes(two, {"worker_not_asked"},
                 [](const Json& job) { return job["causes"][0]["peer"] == "w3"; });
  }
}

TEST_CASE("a send and a recv whose tags differ are both named") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const Stuck scope;
  scope.run([&] {
    group[0].send(small(test.devices[0]), 1, 5);
    group[1].recv(0, 6);
  });
  await_causes(on_all(test, {"why"}), {"idle_client", "idle_client"});
  CHECK_THAT(run(on_all(test, {"why"})).out,
             Contains("a recv from rank 0 with tag 5 on rank 1 (w2)") &&
                 Contains("a send to rank 1 with tag 6 on rank 0 (w1)"));
}

TEST_CASE("recvs that have been matched lead to a sender that has frozen") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const Stuck scope;
  // The later ones then wait for the first to be taken in.
  const oc::Tensor large = mebibytes(4, test.devices[0]);
  for (int n = 0; n < 3; ++n) scope.run([&] { group[0].send(large, 1); });
  await_causes(on_all(test, {"why"}), {"idle_client"});

  test.workers[0]->process().signal(SIGSTOP);
  for (int n = 0; n < 3; ++n) scope.run([&] { group[1].recv(0); });
  await_causes(on_all(test, {"--timeout", "1s", "why"}), {"unreachable_worker"},
               [](const Json& job) {
                 const Json& cause = job["causes"][0];
                 return cause["ops"] == 3 && cause["path"][0]["state"] == "is exchanging data";
               });
  test.workers[0]->process().signal(SIGCONT);
}

TEST_CASE("three ranks that each receive before they send are a deadlock") {
  const TestCluster test(3);
  const oc::Group group(test.devices);
  const Stuck scope;
  scope.run([&] {
    for (int rank = 0; rank < 3; ++rank) {
      group[rank].send(group[rank].recv((rank + 2) % 3), (rank + 1) % 3);
    }
  });
  const Json cause = await_causes(on_all(test, {"why"}), {"deadlock"})["causes"][0];
  CHECK(cause["path"].size() == 6);
  CHECK(cause["ops"] == 6);
}

TEST_CASE("a recv from any rank is deadlocked only if every rank is") {
  const TestCluster test(3);
  const oc::Group group(test.devices);
  const Words why = on_all(test, {"why"});
  const Stuck scope;
  const oc::Tensor first = scope.run([&] { return group[0].recv_any(1).value; });
  const auto answer_only_after_rank_0 = [&](int rank) {
    scope.run([&] {
      group[0].send(first, rank, 2);
      group[rank].send(group[rank].recv(0, 2), 0, 1);
    });
  };
  const auto is_old = [](const Json& job) { return job["causes"][0]["age_ms"] >= 1000; };
  answer_only_after_rank_0(1);

  SECTION("rank 2 could still send") {
    const Json cause = await_causes(why, {"idle_client"})["causes"][0];
    CHECK(column(cause["ranks"], "rank") == Json{2});
    CHECK(cause["ops"] == 4);
  }
  SECTION("rank 2 is about to") {
    scope.run([&] { group[2].send(slow_op(test.devices[2], 1h), 0, 1); });
    CHECK(await_causes(why, {"running"}, is_old)["causes"][0]["path"].back()["worker"] == "w3");
  }
  SECTION("rank 2 waits too") {
    answer_only_after_rank_0(2);
    CHECK(await_causes(why, {"deadlock"})["causes"][0]["ops"] == 7);
  }
}

TEST_CASE("a cycle is a deadlock even if it also waits for an absent rank") {
  const TestCluster test(3);
  const oc::Group group(test.devices);
  const Stuck scope;
  scope.run([&] {
    group[0].send(group[0].all_reduce(small(test.devices[0])), 1);
    group[1].all_reduce(group[1].recv(0));
  });
  await_causes(on_all(test, {"why"}), {"deadlock", "idle_client"});
}

TEST_CASE("a cause that stands for many missing ops says how many") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const Stuck scope;
  const int tag_step = GENERATE(0, 1);
  for (int n = 0; n < 40; ++n) scope.run([&] { group[1].recv(0, n * tag_step); });
  const Json cause = await_causes(on_all(test, {"why"}), {"idle_client"})["causes"][0];
  CHECK(cause["missing"] == 40);
  CHECK_THAT(cause["message"], Contains("only the oldest of 40 things"));
}

TEST_CASE("workers of one name are told apart") {
  Namesakes twins;
  const std::vector<oc::Device> devices = twins.job.devices();
  const oc::Group group(devices);
  const Stuck scope;
  scope.run([&] { group[0].all_reduce(small(devices[0])); });
  await_causes(twins.command({"why"}), {"idle_client"});
  CHECK_THAT(run(twins.command({"why"})).out,
             Contains("on rank 1 (w at " + twins.second.address() + ")") &&
                 Contains("w at " + twins.first.address() + ": all_reduce"));
  await_causes(ctl_command(twins.first, {"why"}), {"worker_not_asked"});

  twins.second.process().signal(SIGSTOP);
  const Json job = await_causes(twins.command({"--timeout", "1s", "why"}), {"unreachable_worker"});
  twins.second.process().signal(SIGCONT);
  CHECK(job["causes"][0]["peer_address"] == twins.second.address());
}

TEST_CASE("a fetch and the source of a transfer are called so") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const Stuck scope;
  const auto moved = scope.run([&] { return group[0].recv(1).to_device(test.devices[1]); });
  const auto fetched = scope.run([&] { return moved.fetch(); });
  const Json cause = await_causes(on_all(test, {"why"}), {"idle_client"})["causes"][0];
  CHECK(column(cause["path"], "op") ==
        Json{"fetch", "import", "transfer", "transfer", "recv(tag 0)"});
}

TEST_CASE("a client token sees only its own waits, even if it names another's job") {
  const SharedWorker shared;
  const oc::Cluster alice = shared.connect("alice");
  const oc::Cluster bob = shared.connect("bob");
  const Stuck scope;
  scope.run([&] { slow_op(alice.devices()[0], 1h); });
  await_causes(shared.as("alice", {"why"}), {"running"});

  const Json jobs = Json::parse(run(shared.as("bob", {"why", "--json"})).out)["jobs"];
  CHECK(column(column(jobs, "job"), "job_name") == Json{"bob"});
  CHECK(jobs[0]["causes"].empty());
  check_exit(run(shared.as("bob", {"why", "--job", "alice"})), 4, "there is no job");
  CHECK(ctl_json(shared.worker, {"why"})["jobs"].size() == 2);
}

TEST_CASE("a wait for memory names its holders, as far as the token may know them") {
  const SharedWorker shared;
  const oc::Cluster alice = shared.connect("alice");
  const oc::Cluster bob = shared.connect("bob");
  const oc::Tensor held = oc::zeros({48 << 20}, oc::DType::kUInt8, alice.devices()[0]);
  alice.sync();
  const Stuck scope;
  scope.run([&] { slow_op(alice.devices()[0], 1h); });
  await_causes(shared.as("alice", {"why"}), {"running"},
               [](const Json& job) { return job["causes"][0]["age_ms"] > 300; });
  scope.run([&] { oc::zeros({32 << 20}, oc::DType::kUInt8, bob.devices()[0]); });

  const Json cause = await_cause(ctl_command(shared.worker, {"why"}), "memory", {"w"});
  CHECK(cause["wanted_bytes"] == 32 << 20);
  CHECK(cause["used_bytes"] >= 48 << 20);
  CHECK(cause["limit_bytes"] == 64 << 20);
  CHECK(cause["holders"][0]["job"]["job_name"] == "alice");
  CHECK_THAT(run(shared.as("bob", {"why"})).out, Contains("MiB by others") && !Contains("alice"));
  CHECK_THAT(run(shared.as("alice", {"why"})).out, !Contains("bob"));
}

TEST_CASE("a worker lists only so many waits, and says how many it left out") {
  const WorkerProcess worker;
  RawSession raw(worker);
  REQUIRE(raw.open().ok());
  RawStream stream(raw);
  v1::Batch batch = parse<v1::Batch>("sequence: 1");
  const auto op = parse<v1::Op>("name: 'negative' inputs: 1");
  for (std::size_t n = 0; n < oc::Limits::kMaxListedWaits + 5; ++n) {
    (*batch.add_ops() = op).add_outputs(n + 2);
  }
  REQUIRE(stream.send(batch));
  const Json job = await_causes(ctl_command(worker, {"why"}), {"missing_input"});
  CHECK(job["causes"][0]["ops"] == oc::Limits::kMaxListedWaits);
  CHECK(job["unlisted_waits"] == 5);
}

TEST_CASE("D10: the names of jobs and functions stay text in an explanation") {
  const WorkerProcess worker;
  const std::string name = "a\x1b[2J\"\nb";
  const oc::Cluster job = start_job(name, {&worker});
  const auto f = oc::function([](const oc::Tensor& x) { return x + 1; }, name);
  const Stuck scope;
  const oc::Tensor late = scope.run([&] { return slow_op(job.devices()[0], 1h); });
  const Stuck other;
  other.run([&] { f(late); });
  await_causes(ctl_command(worker, {"why"}), {"running"},
               [](const Json& waiting) { return waiting["causes"][0]["age_ms"] >= 1000; });
  const Json cause =
      await_cause(ctl_command(worker, {"why", "--job", name}), "running", {"w", "w"});
  CHECK(cause["path"][0]["op"] == R"(call of a\x1b[2J"\nb)");
  CHECK_THAT(ctl_text(worker, {"why"}),
             Contains("\\x1b[2J") && !Contains("\x1b") && !Contains("\nb"));
}
