// Who gets an answer from the metrics port, and what the others cost.
#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <deque>

#include "core/limits.h"
#include "tests/metrics/scraper.h"

namespace opchain::testing {
namespace {

using Catch::Contains;
using Catch::StartsWith;

WorkerSetup with_timeout(const std::string& timeout) {
  return with_metrics({.yaml = "limits: {stranger_timeout: " + timeout + "}"});
}

TEST_CASE("D7: a scrape without the right token is refused and logged, without the secret",
          "[D7]") {
  WorkerProcess worker(with_metrics());
  for (const std::string& request :
       {std::string("GET /metrics HTTP/1.1\r\n\r\n"), scrape_request("a-wrong-token-for-tests")}) {
    CHECK_THAT(http(metrics_address(worker), request), StartsWith("HTTP/1.1 401 ") &&
                                                           Contains("WWW-Authenticate: Bearer") &&
                                                           !Contains("opchain_"));
  }
  CHECK(samples_of(scrape(worker)).at("opchain_refusals_total") == 2);
  CHECK_THAT(worker.process().err(), Contains("without a token from 127.0.0.1:") &&
                                         Contains("wrong token from 127.0.0.1:") &&
                                         !Contains("token-for-tests"));
}

TEST_CASE("the metrics port answers each request by its kind") {
  WorkerProcess worker(with_metrics());
  const std::string token = fmt::format("authorization: Bearer {}\r\n", kToken);
  const auto status_of = [&](const std::string& head) {
    return http(metrics_address(worker), head + "\r\n").substr(0, 12);
  };
  CHECK(status_of("GET /metrics?a=b HTTP/1.0\r\n" + token) == "HTTP/1.1 200");
  CHECK(status_of("GET / HTTP/1.1\r\n" + token) == "HTTP/1.1 404");
  CHECK(status_of("POST /metrics HTTP/1.1\r\n" + token) == "HTTP/1.1 405");
  CHECK(status_of("hello\r\n") == "HTTP/1.1 400");
  CHECK(status_of("GET /metrics HTTP/1.1\r\n" + token + "a: " + std::string(8 * kKiB, 'a')) ==
        "HTTP/1.1 400");
}

TEST_CASE("a request may come a byte at a time") {
  WorkerProcess worker(with_timeout("1h"));
  const HttpConnection slow(metrics_address(worker));
  for (const char& byte : scrape_request()) {
    slow.send({&byte, 1});
    // A round trip, in which the worker can read it.
    http(metrics_address(worker), "GET / HTTP/1.1\r\n\r\n");
  }
  CHECK(samples_of(body_of(slow.receive())).at("opchain_serving") == 1);
}

TEST_CASE("a scraper that never finishes its request is cut, however it trickles") {
  WorkerProcess worker(with_timeout("300ms"));
  const HttpConnection silent(metrics_address(worker));
  const HttpConnection trickling(metrics_address(worker));
  trickling.send("GET /");
  CHECK(eventually([&] {
    trickling.send("a");
    return trickling.is_cut();
  }));
  CHECK(silent.receive().empty());
  CHECK(silent.is_cut());
  CHECK_THAT(worker.process().err(), !Contains("too long"));
}

TEST_CASE("stalled scrapers make room for a new one, and hold up neither ops nor the exit") {
  WorkerProcess worker(with_timeout("1h"));
  const auto descriptors = [&] { return samples_of(scrape(worker)).at("process_open_fds"); };
  // With room for the few that the reactor opens when it first has to wait.
  const double idle = descriptors() + 4;
  std::deque<HttpConnection> stalled;
  const auto stall = [&](std::size_t count) {
    while (stalled.size() < count) stalled.emplace_back(metrics_address(worker)).send("GET /met");
  };

  stall(4 * Limits::kMaxScrapes);
  CHECK(descriptors() > idle);
  // That scrape took one place too.
  const auto kept = stalled.end() - (Limits::kMaxScrapes - 1);
  CHECK(eventually(
      [&] { return std::all_of(stalled.begin(), kept, std::mem_fn(&HttpConnection::is_cut)); }));
  CHECK(std::none_of(kept, stalled.end(), std::mem_fn(&HttpConnection::is_cut)));
  stalled.clear();
  CHECK(eventually([&] { return descriptors() <= idle; }));

  stall(Limits::kMaxScrapes);
  CHECK(sum(arange(4, worker.connect().devices()[0])).item<std::int64_t>() == 6);
  CHECK(worker.terminate() == 0);
}

}  // namespace
}  // namespace opchain::testing
