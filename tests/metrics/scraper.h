// An HTTP client for a worker's metrics port, and a reader of what it serves.
#pragma once

#include <openssl/bio.h>

#include <map>
#include <memory>
#include <string>

#include "tests/support/worker_process.h"

namespace opchain::testing {

// `setup`, with metrics on a free port.
WorkerSetup with_metrics(WorkerSetup setup = {});
// Where that is, by the worker's log.
std::string metrics_address(WorkerProcess& worker);

// What a scraper has of a credentials folder. Without an authority it doesn't speak TLS.
struct Trust {
  std::string authority = {};
  // The folder whose certificate it shows, if any.
  std::string identity = {};
};

class HttpConnection {
 public:
  explicit HttpConnection(const std::string& address, const Trust& trust = {});

  void send(std::string_view bytes) const;
  // All that comes until the connection ends.
  std::string receive() const;
  // Whether the worker has ended it.
  bool is_cut() const;

 private:
  std::unique_ptr<BIO, decltype(&BIO_free_all)> stream_{nullptr, BIO_free_all};
};

// The whole response, or nothing if the connection ended without one.
std::string http(const std::string& address, std::string_view request, const Trust& trust = {});
std::string scrape_request(std::string_view token = kToken);
// The body of a response that must be a success.
std::string body_of(const std::string& response);
std::string scrape(WorkerProcess& worker);

// By name and labels as they are written, such as `opchain_device_lost{device="cpu:0"}`.
std::map<std::string, double> samples_of(const std::string& page);

// It skips the test if scripts/setup hasn't provided the program.
std::string promtool();
// Whether `promtool check metrics` accepts the page.
void check_with_promtool(const std::string& page);

}  // namespace opchain::testing
