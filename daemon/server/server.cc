#include "daemon/server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netdb.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <future>

#include "core/text.h"
#include "daemon/server/data_plane.h"
#include "daemon/server/endpoint.h"
#include "daemon/server/services.h"
#include "proto/channel.h"

namespace opchain::daemon {
namespace {

using namespace std::chrono_literals;

// For sessions' last reports to go out, and then for all else to let go.
constexpr auto kFarewell = 200ms;
constexpr auto kTeardown = 5s;

ino_t inode_of(int descriptor) {
  struct stat status = {};
  return ::fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

std::string peer_name(int socket) {
  sockaddr_storage address = {};
  socklen_t size = sizeof address;
  std::array<char, NI_MAXHOST> host = {};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  const bool named =
      ::getpeername(socket, generic, &size) == 0 && address.ss_family != AF_UNIX &&
      ::getnameinfo(generic, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) == 0;
  return named ? host.data() : "this host";
}

template <class Task>
std::invoke_result_t<Task> run_on(Loop& loop, Task task) {
  auto packaged = std::make_shared<std::packaged_task<std::invoke_result_t<Task>()>>(task);
  auto result = packaged->get_future();
  loop.post([packaged] { (*packaged)(); });
  return result.get();
}

class GrpcServer final : public Server {
 public:
  GrpcServer(Config config, WorkerOptions options) : config_(std::move(config)) {
    wire::skip_deadlock_detection();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(Limits::kMaxMessageBytes);
    // Peers ping to notice a worker that has stopped in the middle of a transfer.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    // Reflection is the one service with threads of its own.
    grpc::ResourceQuota quota;
    builder.SetResourceQuota(quota.SetMaxThreads(8));
    for (const auto& service : services_) builder.RegisterService(&service->methods());
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        grpc::InsecureServerCredentials());
    std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();
    grpc::ServerCompletionQueue* const call_queue = queue.get();
    server_ = builder.BuildAndStart();
    check_invariant(server_ != nullptr, "a gRPC server without ports starts");

    loop_.emplace(std::move(queue));
    options.on_device_lost = [this](const Status& cause) {
      spdlog::error("{}; only a restart brings it back", cause.message());
      tell_health_watchers();
    };
    on_loop([&] {
      plane_.emplace(*loop_, *reactor_, config_, options.devices);
      worker_.emplace(*loop_, plane_->peers, plane_->fabric, std::move(options));
      frontend_ =
          std::make_unique<Frontend>(config_, *loop_, call_queue, *worker_, *plane_, loop_->now());
      for (const auto& service : services_) service->start(*frontend_);
    });
  }

  ~GrpcServer() override {
    on_loop([&] {
      stop_serving();
      frontend_->exiting = true;
      const Status reason = worker_->error(ErrorCode::kWorkerLost, "has shut down");
      for (const auto& [number, session] : worker_->sessions()) session->close(reason);
      loop_->call_at(loop_->now() + kFarewell, [this] { sever_connections(); });
    });
    server_->Shutdown(std::chrono::system_clock::now() + kFarewell);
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
      frontend_.reset();
      plane_.reset();
      worker_.reset();
    });
    server_.reset();
  }

  void accept(Descriptor connection) override {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    sockets_[connection.get()] = inode_of(connection.get());
    parameters.fd = connection.release();
    acceptor_->HandleNewConnection(&parameters);
  }

  void accept_bulk(Descriptor connection) override {
    loop_->post([this, socket = std::make_shared<Descriptor>(std::move(connection))] {
      const std::string caller = peer_name(socket->get());
      serve_bulk(*frontend_, std::move(*socket), Channel::kTcp, caller);
    });
  }

  void drain(std::chrono::milliseconds grace) override {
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

  // gRPC would wait for ever on a client that has stopped reading.
  void sever_connections() const {
    for (const auto& [socket, inode] : sockets_) {
      if (inode_of(socket) == inode) ::shutdown(socket, SHUT_RDWR);
    }
  }

  void stop_serving() {
    frontend_->serving = false;
    tell_health_watchers();
  }

  void tell_health_watchers() {
    for (wire::Step* const watcher : std::exchange(frontend_->health_watchers, {})) {
      watcher->complete(true);
    }
  }

  const Config config_;
  const std::array<std::unique_ptr<Service>, 3> services_ = {
      make_worker_service(), make_admin_service(), make_health_service()};
  // What was last accepted under each descriptor. gRPC may have closed it since.
  absl::flat_hash_map<int, ino_t> sockets_;
  std::optional<wire::EventLoop> loop_;
  std::unique_ptr<wire::Reactor> reactor_ = wire::Reactor::make();
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;

  // These three live and die on the loop.
  std::optional<DataPlane> plane_;
  std::optional<Worker> worker_;
  std::unique_ptr<Frontend> frontend_;
};

}  // namespace

Result<std::unique_ptr<Server>> Server::start(const Config& config,
                                              std::vector<std::unique_ptr<Device>> devices) {
  const Address& known_as = config.advertise ? *config.advertise : config.listen.front();
  WorkerOptions options{
      .name = printable(config.name.empty() ? to_string(known_as) : config.name),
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
