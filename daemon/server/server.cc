#include "daemon/server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <future>

#include "core/text.h"
#include "daemon/metrics/metrics_port.h"
#include "daemon/server/data_plane.h"
#include "daemon/server/endpoint.h"
#include "daemon/server/grpc_log.h"
#include "daemon/server/services.h"
#include "proto/channel.h"
#include "proto/tls.h"

namespace opchain::daemon {
namespace {

using namespace std::chrono_literals;
using Acceptor = grpc::experimental::ExternalConnectionAcceptor;

// For sessions' last reports to go out, and then for all else to let go.
constexpr auto kLastWords = 200ms;
constexpr auto kTeardown = 5s;

template <class Task>
std::invoke_result_t<Task> run_on(Loop& loop, Task task) {
  std::packaged_task<std::invoke_result_t<Task>()> packaged(task);
  auto result = packaged.get_future();
  loop.post(std::move(packaged));
  return result.get();
}

class GrpcServer final : public Server {
 public:
  GrpcServer(Config config, WorkerOptions options) : config_(std::move(config)) {
    wire::skip_deadlock_detection();
    adopt_grpc_log();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(Limits::kMaxMessageBytes);
    // gRPC would inflate a message to any size before it applied that limit.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    // Peers ping to notice a worker that has stopped in the middle of a transfer.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    // Reflection is the one service with threads of its own.
    grpc::ResourceQuota quota;
    builder.SetResourceQuota(quota.SetMaxThreads(8));
    for (const auto& service : services_) builder.RegisterService(&service->methods());
    const auto add_acceptor = [&](std::shared_ptr<grpc::ServerCredentials> credentials) {
      return builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
          std::move(credentials));
    };
    acceptor_ = add_acceptor(grpc::InsecureServerCredentials());
    if (tls_ != nullptr) tls_acceptor_ = add_acceptor(tls_->server_credentials());
    std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();
    grpc::ServerCompletionQueue* const call_queue = queue.get();
    server_ = builder.BuildAndStart();
    check_invariant(server_ != nullptr, "a gRPC server without ports starts");

    loop_.emplace(std::move(queue));
    options.on_device_lost = [this](const Status& cause) {
      spdlog::error("{}; only a restart brings it back", cause.message());
      frontend_->tell_health_watchers();
    };
    on_loop([&] {
      plane_.emplace(*loop_, *reactor_, config_, options.devices, tls_);
      worker_.emplace(*loop_, plane_->peers, plane_->fabric, std::move(options));
      const auto log_cut = [this](const std::string& address, std::string_view what) {
        if (frontend_ != nullptr) static_cast<void>(frontend_->gate.deny(address, what));
      };
      connections_.emplace(*loop_, *reactor_, config_.limits.stranger_timeout, log_cut);
      frontend_ = std::make_unique<Frontend>(config_, *loop_, call_queue, *worker_, *plane_,
                                             *connections_, loop_->now());
      frontend_->gate.set_tokens(config_.tokens);
      for (const auto& service : services_) service->start(*frontend_);
    });
  }

  ~GrpcServer() override {
    on_loop([&] {
      stop_serving();
      frontend_->exiting = true;
      const Status reason = worker_->error(ErrorCode::kWorkerLost, "has shut down");
      for (const auto& [number, session] : worker_->sessions()) session->close(reason);
      farewell_timer_.set(*loop_, loop_->now() + kLastWords, [this] { connections_->sever_all(); });
    });
    server_->Shutdown(std::chrono::system_clock::now() + kLastWords);
    const bool released = wait_until(kTeardown, [&] {
      plane_->hang_up();
      return worker_->sessions().empty() && frontend_->calls == 0 && plane_->idle();
    });
    if (!released) {
      spdlog::error("exiting with work that would not stop, perhaps for a disk that hangs");
      std::_Exit(EXIT_FAILURE);
    }
    run_on(*reactor_, [] {});
    reactor_.reset();
    on_loop([&] {
      farewell_timer_.cancel();
      frontend_.reset();
      plane_.reset();
      worker_.reset();
    });
    // After any task that it posted just then.
    on_loop([&] { connections_.reset(); });
    server_.reset();
  }

  void accept(Descriptor connection) override {
    hand_to_loop(std::move(connection), [this](Descriptor socket) {
      connections_->add(socket.get());
      const bool encrypted = tls_ != nullptr && !wire::is_unix_socket(socket);
      Acceptor::NewConnectionParameters parameters;
      parameters.fd = socket.release();
      (encrypted ? tls_acceptor_ : acceptor_)->HandleNewConnection(&parameters);
    });
  }

  void accept_bulk(Descriptor connection) override {
    hand_to_loop(std::move(connection), [this](Descriptor socket) {
      const std::string peer = remote_address(socket.get());
      serve_bulk(*frontend_, std::move(socket), Channel::kTcp, peer);
    });
  }

  void accept_metrics(Descriptor connection) override {
    hand_to_loop(std::move(connection),
                 [this](Descriptor socket) { metrics_.serve(*frontend_, std::move(socket)); });
  }

  void reload(const Config& config) override {
    if (tls_ != nullptr) tls_->replace(*config.tls);
    on_loop([&] {
      frontend_->gate.set_tokens(config.tokens);
      for (const auto& [number, session] : worker_->sessions()) {
        if (frontend_->gate.stands(session->options().caller)) continue;
        session->close(worker_->error(ErrorCode::kPermissionDenied,
                                      "closed the session, as its token was withdrawn or changed"));
      }
    });
  }

  void probe(std::function<void()> answer) override { loop_->post(std::move(answer)); }

  void wind_down(std::chrono::milliseconds grace) override {
    on_loop([&] { stop_serving(); });
    wait_until(grace, [&] {
      return std::ranges::all_of(frontend_->endpoints, [](const auto& entry) {
        const Session& session = *entry.second->session();
        return session.queued_ops() == 0 && !session.objects().oldest_export() &&
               !entry.second->has_transfers();
      });
    });
  }

 private:
  template <class Task>
  std::invoke_result_t<Task> on_loop(Task task) {
    return run_on(*loop_, task);
  }

  template <class Predicate>
  bool wait_until(Duration timeout, Predicate predicate) {
    const Time deadline = loop_->now() + timeout;
    while (!on_loop(predicate)) {
      if (loop_->now() >= deadline) return false;
      std::this_thread::sleep_for(2ms);
    }
    return true;
  }

  void hand_to_loop(Descriptor connection, std::function<void(Descriptor)> take) {
    loop_->post([take = std::move(take), socket = std::move(connection)]() mutable {
      take(std::move(socket));
    });
  }

  void stop_serving() {
    frontend_->stopping = true;
    frontend_->tell_health_watchers();
  }

  const Config config_;
  const std::array<std::unique_ptr<Service>, 4> services_ = {
      make_worker_service(), make_admin_service(), make_diagnosis_service(), make_health_service()};
  const std::shared_ptr<wire::Tls> tls_ =
      config_.tls ? wire::Tls::make(*config_.tls, config_.mutual_tls) : nullptr;
  std::optional<wire::EventLoop> loop_;
  std::unique_ptr<wire::Reactor> reactor_ = wire::Reactor::make();
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Acceptor> acceptor_;
  std::unique_ptr<Acceptor> tls_acceptor_;

  // These live and die on the loop.
  Timer farewell_timer_;
  MetricsPort metrics_;
  std::optional<Connections> connections_;
  std::optional<DataPlane> plane_;
  std::optional<Worker> worker_;
  std::unique_ptr<Frontend> frontend_;
};

}  // namespace

Result<std::unique_ptr<Server>> Server::start(const Config& config,
                                              std::vector<std::unique_ptr<Device>> devices) {
  WorkerOptions options{
      .name = worker_name(config),
      .devices = std::move(devices),
      .memory_limit_bytes = config.memory_limit_bytes,
      .gpu_memory_limit_bytes = config.gpu_memory_limit_bytes,
      .session_quota_bytes =
          config.session_quota_bytes == 0 ? SIZE_MAX : config.session_quota_bytes,
      .limits = config.limits,
      .fusion = config.fusion,
  };
  Result<CustomOps> custom_ops = load_plugins(config.plugins);
  if (!custom_ops.ok()) return custom_ops.status();
  options.custom_ops = std::move(*custom_ops);
  if (!config.data_dir.empty()) {
    auto data = Folder::confined(config.data_dir);
    if (!data.ok()) return data.status();
    options.data = std::move(*data);
  }
  return std::unique_ptr<Server>(std::make_unique<GrpcServer>(config, std::move(options)));
}

}  // namespace opchain::daemon
