#include "daemon/metrics/http.h"

#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>

#include "core/limits.h"

namespace opchain::daemon {
namespace {

namespace http = boost::beast::http;

// Several times the longest token.
constexpr std::size_t kMaxRequestBytes = 8 * kKiB;

}  // namespace

wire::Async<Result<HttpRequest>> read_request(wire::Conversation& conversation) {
  http::request_parser<http::empty_body> parser;
  std::string bytes(kMaxRequestBytes, '\0');
  for (std::size_t parsed = 0, received = 0; !parser.is_header_done();) {
    if (received == bytes.size()) co_return invalid("too long an HTTP request");
    const Status status = co_await conversation.await_input();
    if (!status.ok()) co_return status;
    const Result<std::size_t> count =
        conversation.pipe().read(std::as_writable_bytes(std::span(bytes).subspan(received)));
    if (!count.ok()) co_return count.status();
    received += *count;
    boost::system::error_code error;
    parsed += parser.put(boost::asio::buffer(bytes.data() + parsed, received - parsed), error);
    if (error && error != http::error::need_more) {
      co_return invalid("a malformed HTTP request ({})", error.message());
    }
  }
  const auto& request = parser.get();
  const std::string_view target = request.target();
  co_return HttpRequest{.method = request.method_string(),
                        .path = std::string(target.substr(0, target.find('?'))),
                        .authorization = request[http::field::authorization]};
}

std::string http_response(HttpStatus status, std::string_view body, std::string_view content_type) {
  const auto code = static_cast<unsigned>(status);
  const std::string_view reason = http::obsolete_reason(http::int_to_status(code));
  std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: close\r\n", code,
      reason, content_type, body.size());
  if (status == HttpStatus::kUnauthorized) head += "WWW-Authenticate: Bearer\r\n";
  if (status == HttpStatus::kMethodNotAllowed) head += "Allow: GET\r\n";
  return fmt::format("{}\r\n{}", head, body);
}

}  // namespace opchain::daemon
