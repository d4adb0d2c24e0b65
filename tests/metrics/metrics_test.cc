// What the metrics say, and that docs/monitoring.md is true to them.
#include <absl/strings/str_replace.h>

#include <csignal>
#include <regex>
#include <set>

#include "core/limits.h"
#include "tests/ctl/ctl.h"
#include "tests/metrics/scraper.h"
#include "tests/support/skip.h"

namespace opchain::testing {
namespace {

using Catch::Contains;
using Catch::StartsWith;

double seconds_from_now(double unix_seconds) {
  return unix_seconds - static_cast<double>(std::time(nullptr));
}

// A worker with TLS, set up as an operator would. "alice" has a quota, and "prometheus" scrapes.
struct Secured {
  explicit Secured(const Words& flags = {}) {
    create(folder, "30");
    WorkerSetup setup = with_metrics({.flags = flags});
    setup.flags.push_back("--credentials=" + folder + "/nodes/w");
    worker.emplace(setup);
  }

  static void create(const std::string& where, const std::string& days) {
    REQUIRE(ctl({"credentials", "create", where, "--node=w=127.0.0.1", "--client=alice=16MiB",
                 "--client=prometheus", "--days=" + days})
                .status == 0);
  }
  Trust trust() const { return {.authority = folder + "/users/prometheus/ca.crt"}; }
  std::string request() const {
    const std::string token = files.read("credentials/users/prometheus/token");
    return scrape_request(token.substr(0, token.find('\n')));
  }
  std::string page() { return body_of(http(metrics_address(*worker), request(), trust())); }
  void publish_as_alice() const {
    const Cluster cluster = connect({worker->address()}, {.credentials = folder + "/users/alice",
                                                          .connect_timeout = kPatience});
    publish("x", ones({kMiB}, DType::kInt8, cluster.devices()[0])).get();
  }

  Scratch files;
  std::string folder = files / "credentials";
  std::optional<WorkerProcess> worker;
};

std::string documentation() {
  std::ifstream file(OPCHAIN_MONITORING_DOC);
  if (!file) skip("the sources aren't here");
  return {std::istreambuf_iterator<char>(file), {}};
}

// The YAML block of the documentation that begins with a comment naming that file.
std::string documented_file(const std::string& name) {
  const std::string text = documentation();
  const std::size_t begin = text.find("# " + name + "\n");
  REQUIRE(begin != std::string::npos);
  return text.substr(begin, text.find("```", begin) - begin);
}

std::set<std::string> matches(const std::string& text, const char* pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), {}};
}

TEST_CASE("metrics follow sessions, ops, memory, transfers and a drain") {
  WorkerProcess worker(with_metrics({.flags = {"--memory-limit=64MiB"}}));
  const std::string used = R"(opchain_memory_used_bytes{device="cpu:0"})";
  const std::string by_token = R"(opchain_token_memory_used_bytes{device="cpu:0",token="default"})";
  {
    const Cluster cluster = worker.connect();
    const Device device = cluster.devices()[0];
    const Tensor x = asarray(std::vector<std::int8_t>(2 * kMiB), device);
    publish("x", x).get();
    x.fetch().get();
    error_of([&] { ones({65 * kMiB}, DType::kInt8, device).fetch().get(); });

    const auto busy = samples_of(scrape(worker));
    CHECK(busy.at("opchain_serving") == 1);
    CHECK(busy.at("opchain_sessions") == 1);
    CHECK(busy.at("opchain_published_objects") == 1);
    CHECK(busy.at("opchain_failed_ops_total") >= 1);
    CHECK(busy.at("opchain_ended_ops_total") > busy.at("opchain_failed_ops_total"));
    CHECK(busy.at("opchain_received_bytes_total") >= 2 * kMiB);
    CHECK(busy.at("opchain_sent_bytes_total") >= 2 * kMiB);
    CHECK(busy.at(R"(opchain_memory_limit_bytes{device="cpu:0"})") == 64 * kMiB);
    CHECK(busy.at(used) == 2 * kMiB);
    CHECK(busy.at(by_token) == 2 * kMiB);
    CHECK(busy.at("process_resident_memory_bytes") ==
          Approx(memory_of(worker.process().pid(), "VmRSS")).epsilon(0.25));
    CHECK(seconds_from_now(busy.at("process_start_time_seconds")) == Approx(0).margin(300));
  }
  ctl_text(worker, {"object", "remove", "x"});
  ctl_text(worker, {"drain"});
  REQUIRE(worker.becomes_empty());

  const auto drained = samples_of(scrape(worker));
  CHECK(drained.at("opchain_serving") == 0);
  CHECK(drained.at("opchain_draining") == 1);
  CHECK(drained.at(used) == 0);
  CHECK(!drained.contains(by_token));
}

TEST_CASE("a client's token scrapes over TLS, and sees quotas and a renewed certificate") {
  Secured secured;
  secured.publish_as_alice();
  const auto samples = samples_of(secured.page());
  CHECK(samples.at(R"(opchain_token_memory_used_bytes{device="cpu:0",token="alice"})") == kMiB);
  CHECK(samples.at(R"(opchain_token_memory_quota_bytes{device="cpu:0",token="alice"})") ==
        16 * kMiB);
  const auto days_left = [&] {
    const auto now = samples_of(secured.page());
    return seconds_from_now(now.at("opchain_certificate_expiry_timestamp_seconds")) / 86'400;
  };
  CHECK(days_left() == Approx(30).margin(0.1));

  std::filesystem::remove_all(secured.folder);
  Secured::create(secured.folder, "90");
  Process& process = secured.worker->process();
  process.signal(SIGHUP);
  REQUIRE(eventually([&] { return Contains("reloaded").match(process.err()); }));
  CHECK(days_left() == Approx(90).margin(0.1));
}

TEST_CASE("D7: the metrics port demands TLS, and with mutual_tls a certificate", "[D7]") {
  Secured secured({"--mutual-tls"});
  const std::string address = metrics_address(*secured.worker);
  Trust trust = secured.trust();
  CHECK_THAT(http(address, secured.request()), !Contains("opchain_"));
  CHECK(http(address, secured.request(), trust).empty());

  trust.identity = secured.folder + "/users/prometheus";
  CHECK_THAT(http(address, scrape_request("a-wrong-token-for-tests"), trust),
             StartsWith("HTTP/1.1 401"));
  CHECK(eventually([&] {
    return samples_of(body_of(http(address, secured.request(), trust)))["opchain_refusals_total"] ==
           3;
  }));
}

TEST_CASE("promtool accepts the metrics") {
  promtool();
  Secured secured;
  secured.publish_as_alice();
  check_with_promtool(secured.page());
}

TEST_CASE("the documentation lists every metric, and names no other") {
  const std::string text = documentation();
  Secured secured;
  secured.publish_as_alice();
  const std::set<std::string> served = matches(secured.page(), R"(# TYPE (\w+))");
  CHECK(matches(text, R"(\n\| `((opchain|process)_\w+)` \|)") == served);
  CHECK(matches(text, R"(\b((opchain|process)_\w+))") == served);
}

TEST_CASE("promtool accepts the documented scrape configuration and alerts") {
  const std::string program = promtool();
  const std::string configuration = documented_file("prometheus.yml");
  const Scratch files;
  Secured::create(files / "credentials", "1");
  files.write("opchain.rules.yml", documented_file("opchain.rules.yml"));
  files.write("prometheus.yml",
              absl::StrReplaceAll(configuration, {{"/etc/prometheus/opchain",
                                                   files / "credentials/users/prometheus"}}));
  const Finished finished = run({program, "check", "config", files / "prometheus.yml"});
  INFO(finished.err);
  CHECK(finished.status == 0);
  CHECK_THAT(finished.out, Contains("rules found"));
}

}  // namespace
}  // namespace opchain::testing
