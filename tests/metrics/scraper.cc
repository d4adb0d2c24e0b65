#include "tests/metrics/scraper.h"

#include <absl/strings/str_split.h>
#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <catch2/catch.hpp>
#include <csignal>

#include "tests/support/built.h"
#include "tests/support/skip.h"

namespace opchain::testing {
namespace {

BIO* new_tls_filter(const Trust& trust) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_client_method()),
                                                                  SSL_CTX_free);
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  REQUIRE(SSL_CTX_load_verify_file(context.get(), trust.authority.c_str()) == 1);
  if (!trust.identity.empty()) {
    const std::string certificate = trust.identity + "/tls.crt";
    const std::string key = trust.identity + "/tls.key";
    REQUIRE(SSL_CTX_use_certificate_chain_file(context.get(), certificate.c_str()) == 1);
    REQUIRE(SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM) == 1);
  }
  return BIO_new_ssl(context.get(), 1);
}

int socket_of(BIO* stream) { return static_cast<int>(BIO_get_fd(stream, nullptr)); }

}  // namespace

WorkerSetup with_metrics(WorkerSetup setup) {
  setup.flags.emplace_back("--metrics=127.0.0.1:0");
  return setup;
}

std::string metrics_address(WorkerProcess& worker) {
  constexpr std::string_view kLead = "metrics are at ";
  const std::string log = worker.process().err();
  REQUIRE_THAT(log, Catch::Contains(std::string(kLead)));
  const std::size_t begin = log.find(kLead) + kLead.size();
  return log.substr(begin, log.find_first_of("\"\n", begin) - begin);
}

HttpConnection::HttpConnection(const std::string& address, const Trust& trust) {
  std::signal(SIGPIPE, SIG_IGN);
  stream_.reset(BIO_new_connect(address.c_str()));
  REQUIRE(BIO_do_connect(stream_.get()) == 1);
  const timeval patience = {kPatience.count(), 0};
  ::setsockopt(socket_of(stream_.get()), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  if (trust.authority.empty()) return;
  BIO* const filter = new_tls_filter(trust);
  stream_.reset(BIO_push(filter, stream_.release()));
}

void HttpConnection::send(std::string_view bytes) const {
  BIO_write(stream_.get(), bytes.data(), static_cast<int>(bytes.size()));
}

std::string HttpConnection::receive() const {
  std::string bytes;
  std::array<char, 4096> piece = {};
  for (std::size_t count = 0;
       BIO_read_ex(stream_.get(), piece.data(), piece.size(), &count) == 1;) {
    bytes.append(piece.data(), count);
  }
  // A failed handshake's errors would be taken for those of this thread's next connection.
  ERR_clear_error();
  return bytes;
}

bool HttpConnection::is_cut() const {
  pollfd wanted = {socket_of(stream_.get()), POLLRDHUP, 0};
  return ::poll(&wanted, 1, 0) == 1;
}

std::string http(const std::string& address, std::string_view request, const Trust& trust) {
  const HttpConnection connection(address, trust);
  connection.send(request);
  return connection.receive();
}

std::string scrape_request(std::string_view token) {
  return fmt::format("GET /metrics HTTP/1.1\r\nHost: w\r\nAuthorization: Bearer {}\r\n\r\n", token);
}

std::string body_of(const std::string& response) {
  REQUIRE_THAT(response, Catch::StartsWith("HTTP/1.1 200 OK\r\n"));
  const auto [head, body] =
      std::pair<std::string, std::string>(absl::StrSplit(response, absl::MaxSplits("\r\n\r\n", 1)));
  CHECK_THAT(head, Catch::Contains(fmt::format("Content-Length: {}\r\n", body.size())) &&
                       Catch::Contains("Content-Type: text/plain; version=0.0.4"));
  return body;
}

std::string scrape(WorkerProcess& worker) {
  return body_of(http(metrics_address(worker), scrape_request()));
}

std::map<std::string, double> samples_of(const std::string& page) {
  std::map<std::string, double> samples;
  const std::vector<std::string> lines = absl::StrSplit(page, '\n', absl::SkipEmpty());
  for (const std::string& line : lines) {
    if (line.starts_with('#')) continue;
    const std::size_t space = line.rfind(' ');
    samples[line.substr(0, space)] = std::stod(line.substr(space));
  }
  return samples;
}

std::string promtool() {
  std::string unpacked = built("../promtool/promtool");
  if (std::filesystem::exists(unpacked)) return unpacked;
  if (run({"sh", "-c", "command -v promtool"}).status != 0) skip("there is no promtool");
  return "promtool";
}

void check_with_promtool(const std::string& page) {
  const Scratch files;
  const Finished finished =
      run({"sh", "-c", R"("$0" check metrics <"$1")", promtool(), files.write("page", page)});
  INFO(finished.out << finished.err);
  CHECK(finished.status == 0);
}

}  // namespace opchain::testing
