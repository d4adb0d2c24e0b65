#include "tests/support/worker_process.h"

#include <sys/socket.h>

#include <catch2/catch.hpp>
#include <csignal>

#include "opchain/v1/admin.grpc.pb.h"
#include "proto/channel.h"
#include "tests/support/built.h"

namespace opchain::testing {
namespace {

std::vector<std::unique_ptr<WorkerProcess>> start_workers(std::size_t count, WorkerSetup setup) {
  std::vector<std::unique_ptr<WorkerProcess>> workers;
  while (workers.size() < count) {
    setup.name = "w" + std::to_string(workers.size() + 1);
    workers.push_back(std::make_unique<WorkerProcess>(setup));
  }
  return workers;
}

Cluster connect_all(const std::vector<std::unique_ptr<WorkerProcess>>& workers,
                    std::chrono::milliseconds lease) {
  std::vector<std::string> addresses;
  addresses.reserve(workers.size());
  for (const auto& worker : workers) addresses.push_back(worker->address());
  return connect(addresses, workers.at(0)->options(lease));
}

}  // namespace

WorkerProcess::WorkerProcess(WorkerSetup setup)
    : setup_(std::move(setup)),
      address_(setup_.tcp ? setup_.listen : "unix:" + (files_ / "worker.sock")) {
  std::filesystem::permissions(files_.write("token", kToken), std::filesystem::perms::owner_read);
  if (setup_.tls) save(*setup_.tls, credentials());
  restart();
}

void WorkerProcess::restart() {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
  socket_ = Descriptor(ends[0]);
  std::vector<std::string> command = {
      setup_.delayed ? built("tests/bin/delayed_opchaind") : built("bin/opchaind"), "--parent-fd=3",
      "--listen=" + address_, "--config=" + files_.write("worker.yaml", setup_.yaml)};
  command.insert(command.begin(), setup_.launcher.begin(), setup_.launcher.end());
  for (const std::string& flag : setup_.flags) {
    // The limit is meant for the device under test.
    const bool moves = on_gpu() && flag.starts_with("--memory-limit=");
    command.push_back(moves ? "--gpu-" + flag.substr(2) : flag);
  }
  std::vector<std::string> settings = {"OPCHAIN_NAME=" + setup_.name, "OPCHAIN_THREADS=2",
                                       "OPCHAIN_TOKEN_FILE=" + token_file(),
                                       "OPCHAIN_DATA_DIR=" + data_.path().string()};
  settings.push_back("OPCHAIN_GPUS=" + (on_gpu() ? setup_.gpus : "none"));
  if (setup_.tls) settings.push_back("OPCHAIN_CREDENTIALS=" + credentials());
  process_ = std::make_unique<Process>(command, settings, Descriptor(ends[1]).get());
  ended_ = false;

  address_.clear();
  char byte = 0;
  while (::read(socket_.get(), &byte, 1) == 1 && byte != '\n') address_ += byte;
  if (address_.empty()) FAIL("the worker didn't start: " << process_->err());
}

WorkerProcess::~WorkerProcess() {
  if (ended_) return;
  process_->signal(SIGCONT);
  ::shutdown(socket_.get(), SHUT_WR);
  const int status = process_->wait().value_or(-1);
  if (status != 0) FAIL_CHECK(setup_.name << " ended with " << status << ":\n" << process_->err());
}

int WorkerProcess::kill() {
  ended_ = true;
  process_->signal(SIGKILL);
  return process_->wait().value_or(-1);
}

int WorkerProcess::terminate() {
  ended_ = true;
  process_->signal(SIGTERM);
  return process_->wait().value_or(-1);
}

ConnectOptions WorkerProcess::options(std::chrono::milliseconds lease) const {
  return {.token_file = token_file(),
          .credentials = credentials(),
          .job_name = "test",
          .lease = lease,
          .connect_timeout = kPatience};
}

std::shared_ptr<wire::Tls> WorkerProcess::tls() const {
  if (!setup_.tls) return nullptr;
  return wire::Tls::make(read_tls_files(credentials(), TlsRole::kClient).value_or_throw());
}

Usage WorkerProcess::usage() const {
  grpc::ClientContext context;
  wire::authorize(context, kToken);
  context.set_deadline(std::chrono::system_clock::now() + kPatience);
  v1::WorkerStatus status;
  v1::Admin::Stub stub(wire::dial(parse_address(address_).value_or_throw(), tls()));
  wire::call_status(stub.GetStatus(&context, {}, &status), context, address_).throw_if_failed();
  const v1::DeviceStatus& device = status.devices(on_gpu() ? 1 : 0);
  return {status.sessions(),   status.objects(),    status.published(),    status.chains(),
          status.queued_ops(), status.ended_ops(),  status.in_place_ops(), status.fused_ops(),
          device.used_bytes(), device.peak_bytes(), device.pooled_bytes(), device.graph_replays(),
          device.ipc_bytes()};
}

bool WorkerProcess::becomes_empty() const {
  return eventually([this] {
    const Usage now = usage();
    return now.objects + now.queued_ops + now.used_bytes == 0;
  });
}

TestCluster::TestCluster(std::size_t count, const WorkerSetup& setup,
                         std::chrono::milliseconds lease)
    : workers(start_workers(count, setup)),
      cluster(connect_all(workers, lease)),
      devices(devices_under_test(cluster)) {}

std::vector<Device> devices_under_test(const Cluster& cluster) {
  std::vector<Device> devices = on_gpu() ? cluster.gpus() : cluster.devices();
  const auto others = std::ranges::unique(devices, {}, &Device::address);
  devices.erase(others.begin(), others.end());
  return devices;
}

Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  FAIL("nothing was thrown");
  return {ErrorCode::kInternal, "unreachable"};
}

Tensor slow_op(const Device& device, std::chrono::duration<double> about) {
  constexpr std::int64_t kRow = 4096;
  const double rows_per_second = device.name() == "cpu:0" ? 2e6 : on_simulator() ? 2e3 : 2e8;
  const auto rows = static_cast<std::int64_t>(about.count() * rows_per_second);
  return sum(broadcast_to(arange(0, kRow, 1, DType::kFloat32, device), {rows, kRow}));
}

}  // namespace opchain::testing
