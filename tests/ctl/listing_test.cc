// Sorting and filtering objects, and what becomes of that and the rest on an older worker.
#include <grpcpp/server_builder.h>

#include "opchain/v1/admin.grpc.pb.h"
#include "tests/ctl/ctl.h"

namespace opchain::testing {
namespace {

using Catch::Contains;

constexpr std::int64_t kPage = 1 << 16;

Tensor pages(std::int64_t count, const Device& device) {
  Tensor tensor = ones({count * kPage}, DType::kUInt8, device);
  tensor.fetch<std::uint8_t>().get();
  return tensor;
}

struct TwoWorkers {
  Json list(Words words) const {
    words.insert(words.begin(), {"object", "list"});
    return ctl_json(first, also(second, words));
  }

  // An object is known by its number of pages.
  std::vector<int> listed(const Words& words) const {
    std::vector<int> sizes;
    for (const Json& shape : column(list(words).at("objects"), "shape")) {
      sizes.push_back(shape.at(0).get<int>() / kPage);
    }
    return sizes;
  }

  WorkerProcess first;
  WorkerProcess second;
  Cluster train = start_job("train", {&first, &second});
  Cluster eval = start_job("eval", {&first, &second});
};

TEST_CASE_METHOD(TwoWorkers, "Objects are sorted and filtered before the limit", "[cpu]") {
  const std::vector<Tensor> held = {pages(2, train.devices()[0]), pages(1, eval.devices()[0]),
                                    pages(16, train.devices()[1]), pages(8, eval.devices()[1]),
                                    pages(32, train.devices()[0])};
  publish("weights", pages(4, eval.devices()[1])).get();
  eval.sync();

  CHECK(listed({}) == std::vector{2, 32, 1, 4, 16, 8});
  CHECK(listed({"--limit=1"}) == std::vector{2, 4});
  CHECK(listed({"--sort=size"}) == std::vector{32, 16, 8, 4, 2, 1});
  CHECK(listed({"--sort=size", "--limit=2"}) == std::vector{32, 16});
  CHECK(list({"--sort=size", "--limit=2"}).at("total") == 6);
  CHECK(listed({"--sort=holder"}) == std::vector{1, 4, 8, 2, 32, 16});
  CHECK(listed({"--sort=device"}) == listed({}));

  CHECK(listed({"--larger-than=512KiB", "--limit=1"}) == std::vector{32, 16});
  CHECK(list({"--larger-than=512KiB"}).at("total") == 2);
  CHECK(listed({"--holder=eval", "--sort=size"}) == std::vector{8, 4, 1});
  CHECK(listed({"--holder=eval", "--published"}) == std::vector{4});
  const std::string id = list({}).at("objects").at(0).at("holder").at("job_id");
  CHECK(listed({"--holder", id}) == std::vector{2, 32, 16});
  CHECK(listed({"--holder=default"}).size() == 6);
  CHECK(listed({"--holder=eva"}).empty());
  CHECK(listed({"--device=cpu"}).size() == 6);
  CHECK(listed({"--device=cpu:0"}).size() == 6);
  CHECK(listed({"--device=cp"}).empty());
  CHECK(listed({"--device=cuda"}).empty());
}

TEST_CASE_METHOD(TwoWorkers, "Objects are sorted and filtered by age", "[cpu]") {
  const Tensor old = pages(1, eval.devices()[1]);
  REQUIRE(eventually([&] { return listed({"--older-than=300ms"}) == std::vector{1}; }));
  const std::vector<Tensor> young = {pages(2, train.devices()[0]), pages(3, train.devices()[1])};

  const Json ages = column(list({"--sort=age"}).at("objects"), "age_ms");
  CHECK(ages.size() == 3);
  CHECK(std::is_sorted(ages.rbegin(), ages.rend()));
  const Json oldest = ctl_json(second, {"object", "list", "--sort=age", "--limit=1"});
  CHECK(oldest.at("objects").at(0).at("shape") == Json{kPage});
  CHECK(listed({"--older-than=1h"}).empty());
}

TEST_CASE("Objects are sorted and filtered by device") {
  const WorkerProcess worker;
  const Cluster cluster = worker.connect();
  const Device device = devices_under_test(cluster)[0];
  const std::vector<Tensor> held = {pages(1, device), pages(1, cluster.devices()[0])};
  const auto devices = [&](const std::string& option) {
    return column(ctl_json(worker, {"object", "list", option}).at("objects"), "device");
  };
  CHECK(devices("--sort=device") == Json::array({"cpu:0", device.name()}));
  CHECK(devices("--device=" + device.name()).size() == (on_gpu() ? 1 : 2));
}

// The service as it was before drains, filters and rates.
class OlderWorker final : public v1::Admin::Service {
 public:
  OlderWorker() {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address(), grpc::InsecureServerCredentials()).RegisterService(this);
    server_ = builder.BuildAndStart();
  }

  std::string address() const { return "unix:" + scratch_ / "older.sock"; }

 private:
  grpc::Status GetStatus(grpc::ServerContext*, const v1::Empty*, v1::WorkerStatus* out) override {
    out->set_serving(true);
    out->set_uptime_ms(uptime_ms_ += 1000);
    out->set_ended_ops(uptime_ms_ / 10);
    return {};
  }
  grpc::Status ListSessions(grpc::ServerContext*, const v1::Empty*,
                            v1::ListSessionsResponse* out) override {
    for (const int number : {1, 2}) out->add_sessions()->set_number(number);
    return {};
  }
  grpc::Status ListObjects(grpc::ServerContext*, const v1::ListObjectsRequest*,
                           v1::ListObjectsResponse* out) override {
    out->add_objects()->mutable_object()->set_name("tiny");
    out->set_total(1);
    return {};
  }

  Scratch scratch_;
  std::atomic<std::uint64_t> uptime_ms_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

TEST_CASE("An older worker is named as such, and its unfiltered list isn't shown", "[cpu]") {
  const OlderWorker older;
  const WorkerProcess newer;
  publish("large", pages(1, newer.connect().devices()[0])).get();

  CHECK_THAT(ctl_text(newer, {"-w", older.address(), "object", "list"}), Contains("tiny"));
  for (const char* option :
       {"--sort=size", "--larger-than=0", "--older-than=1ms", "--holder=test", "--device=cpu"}) {
    const Finished finished = ctl(newer, {"-w", older.address(), "object", "list", option});
    check_exit(finished, 1, older.address() + " is too old for sorting or filtering");
    CHECK_THAT(finished.out, Contains("large") && !Contains("tiny"));
  }
  check_exit(ctl({"-w", older.address(), "drain"}), 1, older.address() + " is too old");
}

TEST_CASE("Figures that an older worker lacks are unknown, and not zero", "[cpu]") {
  const OlderWorker older;
  const Json status = Json::parse(ctl({"-w", older.address(), "status", "--json"}).out);
  CHECK(status.at("workers").at(0).at("state") == "serving");
  CHECK(status.at("workers").at(0).at("sent_bytes").is_null());

  Json frame;
  REQUIRE(eventually([&] {
    frame = Json::parse(
        ctl({"-w", older.address(), "top", "--json", "--count=1", "--interval=10ms"}).out);
    return frame.at("workers").at(0).at("ops_per_second") == 100;
  }));
  CHECK(frame.at("workers").at(0).at("cpu_percent").is_null());
  // Its sessions have no job id, and aren't taken for one job.
  CHECK(column(frame.at("jobs"), "ops_per_second") == Json::array({nullptr, nullptr}));
}

}  // namespace
}  // namespace opchain::testing
