// Serves the network that `train` saves over HTTP, with its three layers on three workers. Requests
// follow each other through them, and one thread looks after all.
//
//   POST /classify   The body is images of 784 bytes, and the answer their classes.
//                    A Timeout-Ms header sets the deadline, and hanging up cancels.
//   GET /tally       How many images each class has had.
#include <opchain/opchain.h>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <charconv>
#include <cstdio>

namespace asio = boost::asio;
namespace http = boost::beast::http;
namespace oc = opchain;
using asio::awaitable;
using asio::use_awaitable;
using asio::ip::tcp;
using oc::Tensor;

namespace {

constexpr std::int64_t kPixels = 784, kClasses = 10;
// An upload of less than 8 MiB never waits.
constexpr std::size_t kMaxBodyBytes = 10'000 * kPixels;

constexpr auto kNoThrow = asio::as_tuple(use_awaitable);

using Request = http::request<http::vector_body<std::uint8_t>>;
using Response = http::response<http::string_body>;
using Numbers = std::vector<std::int64_t>;

class Model {
 public:
  Model(const std::string& checkpoint, const std::vector<oc::Device>& devices) {
    for (std::size_t n = 0; n < 3; ++n) {
      const auto load = [&](std::size_t number) {
        return oc::load(checkpoint, devices[n % devices.size()],
                        {.name = "weights." + std::to_string(number)});
      };
      layers_.emplace_back(load(2 * n), load((2 * n) + 1));
    }
    tally_ = oc::zeros({kClasses}, oc::DType::kInt64, layers_.back().first.device());
    one_ = oc::full({}, 1, tally_.device());
  }

  Tensor classify(const std::vector<std::uint8_t>& images) const {
    Tensor x = oc::asarray(images, layers_[0].first.device());
    x = oc::astype(oc::reshape(x, {-1, kPixels}), oc::DType::kFloat32) / 255;
    for (const auto& [weights, biases] : layers_) {
      x = oc::matmul(oc::relu(std::move(x)).to_device(weights.device()), weights) + biases;
    }
    return oc::argmax(x, 1);
  }

  // Outside any request's scope, and for results that have come, so that no failure can reach it.
  void count(const Tensor& classes) {
    // In place, so it can't run out of memory either.
    tally_ = oc::scatter_add(std::move(tally_), {classes}, one_);
  }
  const Tensor& tally() const { return tally_; }

 private:
  std::vector<std::pair<Tensor, Tensor>> layers_;
  Tensor tally_, one_;
};

// Resumes on Asio's thread.
template <class T>
awaitable<T> result_of(oc::Future<T> future) {
  const auto post = [executor = co_await asio::this_coro::executor](auto task) mutable {
    asio::post(executor, std::move(task));
  };
  const auto start = [&](auto resume) { std::move(future).then(post, std::move(resume)); };
  oc::Future<T> done = co_await asio::async_initiate<decltype(use_awaitable), void(oc::Future<T>)>(
      start, use_awaitable);
  co_return std::move(done).get();
}

awaitable<Numbers> classify(Model& model, const Request& request, tcp::socket& socket) {
  const std::string timeout = request["Timeout-Ms"];
  const oc::Scope scope(std::chrono::milliseconds(timeout.empty() ? 10'000 : std::stoi(timeout)));
  // A client sends nothing while it waits, so any news is that it has gone.
  socket.async_wait(tcp::socket::wait_read, [scope](boost::system::error_code stopped) {
    if (!stopped) scope.cancel();
  });
  const Tensor classes = scope.run([&] { return model.classify(request.body()); });
  oc::Future<Numbers> fetched = scope.run([&] { return classes.fetch<std::int64_t>(); });
  Numbers numbers = co_await result_of(std::move(fetched));
  model.count(classes);
  co_return numbers;
}

awaitable<Response> answer(Model& model, const Request& request, tcp::socket& socket) try {
  Numbers numbers;
  if (request.target() == "/classify") {
    numbers = co_await classify(model, request, socket);
  } else if (request.target() == "/tally") {
    numbers = co_await result_of(model.tally().fetch<std::int64_t>());
  } else {
    co_return Response(http::status::not_found, 11, "there are /classify and /tally\n");
  }
  std::string text;
  for (const std::int64_t number : numbers) text += std::to_string(number) + '\n';
  co_return Response(http::status::ok, 11, text);
} catch (const oc::Error& error) {
  const http::status status =
      error.code() == oc::ErrorCode::kInvalidArgument    ? http::status::bad_request
      : error.code() == oc::ErrorCode::kDeadlineExceeded ? http::status::gateway_timeout
                                                         : http::status::service_unavailable;
  co_return Response(status, 11, error.what() + std::string("\n"));
} catch (const std::logic_error&) {
  co_return Response(http::status::bad_request, 11, "Timeout-Ms must be a whole number\n");
}

awaitable<void> converse(Model& model, tcp::socket socket) {
  for (boost::beast::flat_buffer buffer;;) {
    http::request_parser<Request::body_type> parser;
    parser.body_limit(kMaxBodyBytes);
    const auto [error, bytes] = co_await http::async_read(socket, buffer, parser, kNoThrow);
    if (error && error != http::error::body_limit) co_return;
    Response response(http::status::payload_too_large, 11, "that is over 10,000 images\n");
    if (!error) response = co_await answer(model, parser.get(), socket);
    socket.cancel();
    response.keep_alive(!error && parser.get().keep_alive());
    response.prepare_payload();
    co_await http::async_write(socket, response, use_awaitable);
    if (!response.keep_alive()) co_return;
  }
}

awaitable<void> accept(Model& model, tcp::acceptor& acceptor) {
  while (true) {
    auto [error, socket] = co_await acceptor.async_accept(kNoThrow);
    if (error) {
      // Such as for want of a descriptor.
      asio::steady_timer pause(acceptor.get_executor(), std::chrono::milliseconds(50));
      co_await pause.async_wait(use_awaitable);
    } else {
      asio::co_spawn(acceptor.get_executor(), converse(model, std::move(socket)), asio::detached);
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view text = argc < 3 ? "" : argv[2];
  std::uint16_t port = 0;
  if (std::from_chars(text.begin(), text.end(), port) != std::from_chars_result{text.end(), {}}) {
    std::fputs("usage: serve CHECKPOINT.safetensors PORT [WORKER...]\n", stderr);
    return 2;
  }
  asio::io_context loop;
  const oc::Cluster cluster = argc > 3 ? oc::connect({argv + 3, argv + argc}) : oc::launch(3);
  Model model(argv[1], cluster.devices());
  cluster.sync();

  tcp::acceptor acceptor(loop, {asio::ip::address_v4::loopback(), port});
  asio::co_spawn(loop, accept(model, acceptor),
                 [](const std::exception_ptr& failure) { std::rethrow_exception(failure); });
  asio::signal_set signals(loop, SIGINT, SIGTERM);
  signals.async_wait([&](auto...) { loop.stop(); });
  std::printf("listening on http://127.0.0.1:%d\n", acceptor.local_endpoint().port());
  std::fflush(stdout);
  loop.run();
  cluster.abandon();
} catch (const std::exception& error) {
  std::fprintf(stderr, "serve: %s\n", error.what());
  return 1;
}
