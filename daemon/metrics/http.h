// As much of HTTP/1.1 as a scrape needs: one request without a body, and one response.
#pragma once

#include <string>

#include "proto/bulk/conversation.h"

namespace opchain::daemon {

struct HttpRequest {
  std::string method;
  // Without its query.
  std::string path;
  std::string authorization;
};

// On the reactor. What isn't a request, or is too long for one, is kInvalidArgument.
wire::Async<Result<HttpRequest>> read_request(wire::Conversation& conversation);

enum class HttpStatus : std::uint16_t {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorized = 401,
  kNotFound = 404,
  kMethodNotAllowed = 405,
};

// All its bytes. It says that the connection ends with it.
std::string http_response(HttpStatus status, std::string_view body,
                          std::string_view content_type = "text/plain; charset=utf-8");

}  // namespace opchain::daemon
