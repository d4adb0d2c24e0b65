#include "proto/bulk/reactor.h"

#include <fcntl.h>
#include <poll.h>

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "proto/bulk/pipe.h"

namespace opchain::wire {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

// The timers of the waits that are under way.
struct Patience {
  std::set<asio::steady_timer*> timers;
  bool lost = false;
};

// The first of several handlers to run gives the result, and cancels the others.
template <class Socket, class Value>
struct Race : std::enable_shared_from_this<Race<Socket, Value>> {
  Race(asio::io_context& io, Patience& all, std::function<void(Value)> done)
      : socket(io), timer(io), all(all), done(std::move(done)) {}

  void end(Value value) {
    if (!done) return;
    error_code ignored;
    socket.close(ignored);
    all.timers.erase(&timer);
    timer.cancel();
    std::exchange(done, nullptr)(std::move(value));
  }

  void end_after(Duration patience, std::function<Value()> late) {
    all.timers.insert(&timer);
    timer.expires_after(all.lost ? Duration() : patience);
    timer.async_wait([self = this->shared_from_this(), late = std::move(late)](const error_code&) {
      self->end(late());
    });
  }

  Socket socket;
  asio::steady_timer timer;
  Patience& all;
  std::function<void(Value)> done;
};

template <class Socket>
struct Attempt : Race<Socket, Result<Descriptor>> {
  using Race<Socket, Result<Descriptor>>::Race;

  void conclude(error_code error) {
    if (!error) this->socket.native_non_blocking(true, error);
    if (error) return this->end(broken(error.message()));
    Descriptor socket(this->socket.release());
    ::fcntl(socket.get(), F_SETFD, FD_CLOEXEC);
    this->end(std::move(socket));
  }
};

class AsioReactor final : public Reactor {
 public:
  ~AsioReactor() override { io_.stop(); }

  void post(Task task) override {
    std::call_once(started_, [this] { thread_ = std::jthread([this] { io_.run(); }); });
    asio::post(io_, std::move(task));
  }

  Time now() const override { return Time::clock::now(); }

  TimerId call_at(Time time, std::function<void()> task) override {
    const TimerId id(time, ++timers_set_);
    timers_.try_emplace(id, io_, time)
        .first->second.async_wait([this, id, task = std::move(task)](const error_code&) {
          if (timers_.erase(id) != 0) task();
        });
    return id;
  }

  void cancel(TimerId timer) override { timers_.erase(timer); }

  // Each wait registers a descriptor of its own, so that this thread isn't woken for a socket that
  // another is polling.
  void when_ready(int socket, short events, Duration patience,
                  std::function<void(bool)> done) override {
    Descriptor copy(::fcntl(socket, F_DUPFD_CLOEXEC, 0));
    post([this, copy = std::move(copy), events, patience, done = std::move(done)]() mutable {
      using Base = asio::posix::descriptor_base;
      const auto race =
          std::make_shared<Race<asio::posix::stream_descriptor, bool>>(io_, patience_, done);
      error_code error;
      error = race->socket.assign(copy.get(), error);
      // Without a descriptor to spare, the caller gets to look again now and then.
      if (error)
        return race->end_after(std::chrono::milliseconds(10), [this] { return !patience_.lost; });
      copy.release();
      const auto wake = [race](const error_code&) { race->end(true); };
      if ((events & POLLIN) != 0) race->socket.async_wait(Base::wait_read, wake);
      if ((events & POLLOUT) != 0) race->socket.async_wait(Base::wait_write, wake);
      race->end_after(patience, [] { return false; });
    });
  }

  void when_connected(const Address& address, Duration patience,
                      std::function<void(Result<Descriptor>)> done) override {
    post([this, address, patience, done = std::move(done)] {
      if (address.is_unix()) return connect_unix(address.path, patience, done);
      connect_tcp(address, patience, done);
    });
  }

  void lose_patience() override {
    post([this] {
      patience_.lost = true;
      for (asio::steady_timer* const timer : patience_.timers) timer->cancel();
    });
  }

 private:
  using Connected = std::function<void(Result<Descriptor>)>;

  template <class Socket>
  std::shared_ptr<Attempt<Socket>> begin_attempt(Duration patience, const Connected& done) {
    auto attempt = std::make_shared<Attempt<Socket>>(io_, patience_, done);
    attempt->end_after(patience, [] { return broken("it did not answer"); });
    return attempt;
  }

  void connect_unix(const std::string& path, Duration patience, const Connected& done) {
    if (path.size() >= sizeof sockaddr_un{}.sun_path) return done(broken("its path is too long"));
    const auto attempt = begin_attempt<asio::local::stream_protocol::socket>(patience, done);
    attempt->socket.async_connect(path,
                                  [attempt](const error_code& error) { attempt->conclude(error); });
  }

  void connect_tcp(const Address& address, Duration patience, const Connected& done) {
    using asio::ip::tcp;
    const auto attempt = begin_attempt<tcp::socket>(patience, done);
    const auto resolved = [attempt](const error_code& error,
                                    const tcp::resolver::results_type& found) {
      if (error || !attempt->done) return attempt->end(broken(error.message()));
      asio::async_connect(attempt->socket, found,
                          [attempt](error_code error, const tcp::endpoint&) {
                            if (!error)
                              error = attempt->socket.set_option(tcp::no_delay(true), error);
                            attempt->conclude(error);
                          });
    };
    resolver_.async_resolve(address.host, std::to_string(address.port),
                            tcp::resolver::numeric_service, resolved);
  }

  Patience patience_;
  asio::io_context io_{1};
  asio::executor_work_guard<asio::io_context::executor_type> work_{io_.get_executor()};
  asio::ip::tcp::resolver resolver_{io_};
  std::map<TimerId, asio::steady_timer> timers_;
  std::uint64_t timers_set_ = 0;
  std::once_flag started_;
  std::jthread thread_;
};

// Awaits a call of one of the when_...() functions.
template <class Value>
struct Callback : std::suspend_always {
  void await_suspend(std::coroutine_handle<> coroutine) {
    // The coroutine may end, and this with it, before the call returns.
    std::exchange(begin, nullptr)([this, coroutine](Value given) {
      value.emplace(std::move(given));
      coroutine.resume();
    });
  }

  std::function<void(std::function<void(Value)>)> begin;
  std::optional<Value> value;
};

}  // namespace

std::unique_ptr<Reactor> Reactor::make() { return std::make_unique<AsioReactor>(); }

Async<bool> Reactor::ready(int socket, short events, Duration patience) {
  Callback<bool> callback;
  callback.begin = std::bind_front(&Reactor::when_ready, this, socket, events, patience);
  co_await callback;
  co_return *callback.value;
}

Async<Result<Descriptor>> Reactor::connect(Address address, Duration patience) {
  Callback<Result<Descriptor>> callback;
  callback.begin = std::bind_front(&Reactor::when_connected, this, address, patience);
  co_await callback;
  co_return *std::move(callback.value);
}

}  // namespace opchain::wire
