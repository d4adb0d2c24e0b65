#include "daemon/host/host.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <csignal>
#include <list>
#include <utility>

#include "core/system/secrets.h"
#include "core/text.h"
#include "daemon/host/listener.h"

namespace opchain::daemon {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using std::chrono::microseconds;
using std::chrono::milliseconds;
using Accept = Host::Accept;

// A host that loses power closes none of its connections. Without probes, each would hold a
// descriptor for hours, and an upload its storage.
void probe_when_silent(const Descriptor& socket, milliseconds patience) {
  constexpr int kProbes = 3;
  const auto set = [&](int level, int option, int value) {
    ::setsockopt(socket.get(), level, option, &value, sizeof value);
  };
  const auto share = [&](int parts) {
    const auto seconds = std::chrono::ceil<std::chrono::seconds>(patience / parts).count();
    return static_cast<int>(std::clamp<std::int64_t>(seconds, 1, INT16_MAX));
  };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, share(2));
  set(IPPROTO_TCP, TCP_KEEPINTVL, share(2 * kProbes));
  set(IPPROTO_TCP, TCP_KEEPCNT, kProbes);
}

// Hands on the connections of a listening socket, which it borrows.
class Acceptor {
 public:
  Acceptor(asio::io_context& io, const Descriptor& socket, const Address& address,
           const Accept& accept)
      : socket_(io, socket.get()), pause_(io), address_(address), accept_(accept) {
    wait();
  }
  ~Acceptor() { socket_.release(); }

 private:
  static constexpr milliseconds kPause{50};

  void wait() {
    socket_.async_wait(asio::posix::descriptor_base::wait_read, [this](const error_code& error) {
      if (!error) accept_one();
    });
  }

  void accept_one() {
    Descriptor connection(
        ::accept4(socket_.native_handle(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (connection) {
      failing_ = false;
      const int on = 1;
      if (!address_.is_unix()) {
        ::setsockopt(connection.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      }
      accept_(std::move(connection));
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
      return pause(std::generic_category().message(errno));
    }
    wait();
  }

  // Without a descriptor or memory for it, a connection stays queued and the socket stays readable.
  void pause(const std::string& reason) {
    if (!std::exchange(failing_, true)) {
      spdlog::warn("connections to {} have to wait: {}", to_string(address_), reason);
    }
    pause_.expires_after(kPause);
    pause_.async_wait([this](const error_code& error) {
      if (!error) wait();
    });
  }

  asio::posix::stream_descriptor socket_;
  asio::steady_timer pause_;
  const Address& address_;
  const Accept& accept_;
  bool failing_ = false;
};

// The usual soft limit of 1024 is there for select(), and would be reached before max_sessions.
void raise_descriptor_limit() {
  rlimit limit = {};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// Not the default action, which the kernel ignores for the first process of a container.
void exit_at_once(int signal) { ::_exit(128 + signal); }

// Any free port will do only if the next is free too. Linux hands out even ones for connections.
Result<Listener> open_with_room(const Address& address, const Config& config) {
  for (int tries = address.port == 0 && config.channel != Channel::kGrpc ? 32 : 0;; --tries) {
    Result<Listener> listener = Listener::open(address, config);
    if (tries == 0 || !listener.ok() ||
        Listener::open(bulk_address(listener->address()), config).ok()) {
      return listener;
    }
  }
}

class AsioHost final : public Host {
 public:
  explicit AsioHost(const Config& config)
      : shutdown_grace_(config.shutdown_grace), peer_timeout_(config.limits.peer_timeout) {}

  Status open(const Config& config) {
    if (config.parent_fd) parent_.assign(*config.parent_fd);
    for (const Address& address : config.listen) {
      Result<Listener> listener = open_with_room(address, config);
      if (!listener.ok()) return listener.status();
      addresses_.push_back(listener->address());
      listeners_.push_back({std::move(*listener), &Handlers::accept});
    }
    if (config.metrics) {
      Result<Listener> listener = Listener::open(*config.metrics, config);
      if (!listener.ok()) return listener.status();
      metrics_ = listener->address();
      listeners_.push_back({std::move(*listener), &Handlers::accept_metrics});
    }
    if (config.channel != Channel::kGrpc) open_bulk(config);
    return {};
  }

  const std::vector<Address>& addresses() const override { return addresses_; }

  const BulkEndpoints& bulk_endpoints() const override { return bulk_; }

  milliseconds serve(const Handlers& handlers) override {
    std::list<Acceptor> acceptors;
    for (const auto& [listener, handler] : listeners_) {
      for (const Descriptor& socket : listener.sockets()) {
        // Its connections inherit that.
        if (!listener.address().is_unix()) probe_when_silent(socket, peer_timeout_);
        acceptors.emplace_back(io_, socket, listener.address(), handlers.*handler);
      }
    }
    watch_signals(handlers);
    if (parent_.is_open()) watch_parent();
    announce();
    if (std::uint64_t patience_us = 0; ::sd_watchdog_enabled(0, &patience_us) > 0) {
      feed_watchdog(handlers, microseconds(patience_us / 3));
    }

    io_.run();

    acceptors.clear();
    listeners_.clear();
    signals_.clear();
    std::signal(SIGTERM, exit_at_once);
    std::signal(SIGINT, exit_at_once);
    std::signal(SIGHUP, SIG_IGN);
    ::sd_notify(0, "STOPPING=1");
    return grace_;
  }

 private:
  // The worker can do without any of them, as the handshake says which there are.
  void open_bulk(const Config& config) {
    const auto add = [&](Result<Listener> listener) {
      if (!listener.ok()) {
        spdlog::warn("large tensors will travel slowly: {}", listener.status().message());
        return false;
      }
      listeners_.push_back({std::move(*listener), &Handlers::accept_bulk});
      return true;
    };
    for (const Address& address : addresses_) {
      if (!add(Listener::open(bulk_address(address), config))) continue;
      if (address.is_unix()) {
        bulk_.paths = true;
      } else {
        bulk_.ports.push_back(address.port);
      }
    }
    const std::string name = "opchain-" + random_secret();
    if (config.channel == Channel::kShm && !std::ranges::all_of(addresses_, &Address::is_unix) &&
        add(Listener::open_abstract(name))) {
      bulk_.local = "@" + name;
    }
  }

  void announce() {
    std::string lines;
    for (const Address& address : addresses_) {
      spdlog::info("listening on {}", to_string(address));
      lines += to_string(address) + "\n";
    }
    if (metrics_) spdlog::info("metrics are at {}", to_string(*metrics_));
    ::sd_notify(0, "READY=1");
    if (!parent_.is_open()) return;
    error_code ignored;  // If the parent has gone already, watch_parent() sees that.
    asio::write(parent_, asio::buffer(lines + "\n"), ignored);
  }

  void watch_signals(const Handlers& handlers) {
    signals_.async_wait([this, &handlers](const error_code& error, int signal) {
      if (error) return;
      if (signal != SIGHUP) {
        return stop(signal == SIGINT ? "got SIGINT" : "got SIGTERM", shutdown_grace_);
      }
      // Type=notify-reload wants the time, which steady_clock reads from the same clock.
      const auto now = std::chrono::steady_clock::now().time_since_epoch();
      ::sd_notify(0, fmt::format("RELOADING=1\nMONOTONIC_USEC={}", now / microseconds(1)).c_str());
      handlers.reload();
      ::sd_notify(0, "READY=1");
      watch_signals(handlers);
    });
  }

  void feed_watchdog(const Handlers& handlers, microseconds interval) {
    handlers.probe([] { ::sd_notify(0, "WATCHDOG=1"); });
    watchdog_.expires_after(interval);
    watchdog_.async_wait([this, &handlers, interval](const error_code& error) {
      if (!error) feed_watchdog(handlers, interval);
    });
  }

  void watch_parent() {
    parent_.async_read_some(asio::buffer(&unread_, 1), [this](const error_code& error, size_t) {
      if (!error) return watch_parent();
      stop("the parent has gone", milliseconds(0));
    });
  }

  void stop(std::string_view reason, milliseconds grace) {
    spdlog::info("{}; stopping within {}", reason, format_duration(grace));
    grace_ = grace;
    io_.stop();
  }

  const milliseconds shutdown_grace_;
  const milliseconds peer_timeout_;
  milliseconds grace_{0};
  asio::io_context io_{1};
  // Holds a signal that comes before serve(), which then still removes the sockets.
  asio::signal_set signals_{io_, SIGTERM, SIGINT, SIGHUP};
  asio::steady_timer watchdog_{io_};
  asio::posix::stream_descriptor parent_{io_};
  char unread_ = 0;
  std::vector<std::pair<Listener, Accept Handlers::*>> listeners_;
  std::optional<Address> metrics_;
  std::vector<Address> addresses_;
  BulkEndpoints bulk_;
};

}  // namespace

Result<std::unique_ptr<Host>> Host::bind(const Config& config) {
  std::signal(SIGPIPE, SIG_IGN);
  raise_descriptor_limit();
  // Checked before the event loop opens descriptors, one of which could get this number.
  if (config.parent_fd && ::fcntl(*config.parent_fd, F_SETFD, FD_CLOEXEC) != 0) {
    return invalid("--parent-fd {} is not an open descriptor", *config.parent_fd);
  }
  auto host = std::make_unique<AsioHost>(config);
  OPCHAIN_RETURN_IF_FAILED(host->open(config));
  return std::unique_ptr<Host>(std::move(host));
}

}  // namespace opchain::daemon
