#include "client/src/launched_worker.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>

#include "client/src/fork.h"
#include "core/system/resources.h"
#include "core/system/secrets.h"
#include "core/text.h"

namespace opchain::detail {
namespace {

namespace fs = std::filesystem;

constexpr int kParentFd = 3;
constexpr std::size_t kMaxWorkers = 1024;
constexpr std::chrono::seconds kStopTimeout{10};

Error system_failure(std::string_view what, int code) {
  return failure(ErrorCode::kIo, "launch: {}: {}", what, std::generic_category().message(code))
      .error();
}

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// In the build tree and in an installation alike, bin/ is beside the folder that this code is in.
fs::path installed_program() {
  Dl_info self{};
  ::dladdr(reinterpret_cast<void*>(&installed_program), &self);
  std::error_code error;
  for (const char* const origin : {self.dli_fname, "/proc/self/exe"}) {
    const fs::path folder = fs::canonical(origin, error).parent_path();
    for (const char* const relative : {"../bin", "../../bin"}) {
      const fs::path program = (folder / relative / "opchaind").lexically_normal();
      if (!folder.empty() && ::access(program.c_str(), X_OK) == 0) return program;
    }
  }
  return "opchaind";
}

// Settings meant for a standing worker would mislead a launched one. Its own go here and not into
// flags, so that LaunchOptions::arguments can override them.
std::vector<std::string> worker_environment(std::size_t count, const LaunchOptions& options) {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("OPCHAIN_")) environment.emplace_back(*entry);
  }
  const std::size_t threads =
      options.threads != 0 ? options.threads : std::max<std::size_t>(available_cpus() / count, 1);
  const std::size_t memory = options.memory_limit_bytes != 0 ? options.memory_limit_bytes
                                                             : default_memory_limit_bytes() / count;
  environment.push_back(fmt::format("OPCHAIN_THREADS={}", threads));
  environment.push_back(fmt::format("OPCHAIN_MEMORY_LIMIT={}B", memory));
  environment.push_back("OPCHAIN_DATA_DIR=" + options.data_dir.string());
  environment.emplace_back("OPCHAIN_LOG_LEVEL=warning");
  return environment;
}

// A token in a private file, for as long as workers need to read it.
class TokenFile {
 public:
  explicit TokenFile(const fs::path& stem) : path_(stem.string() + ".token") {
    const Descriptor file(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!file ||
        std::cmp_not_equal(::write(file.get(), token_.data(), token_.size()), token_.size())) {
      throw system_failure("cannot write " + quote(path_), errno);
    }
  }
  TokenFile(const TokenFile&) = delete;
  TokenFile& operator=(const TokenFile&) = delete;
  ~TokenFile() { ::unlink(path_.c_str()); }

  const std::string& path() const { return path_; }
  const std::string& token() const { return token_; }

 private:
  std::string path_;
  std::string token_ = random_secret();
};

}  // namespace

LaunchedWorker::LaunchedWorker(const fs::path& program, std::vector<std::string> arguments,
                               std::vector<std::string> environment, std::string token)
    : token_(std::move(token)) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw system_failure("cannot make a socket pair", errno);
  }
  socket_ = Descriptor(ends[0]);
  const Descriptor childs_end(ends[1]);
  arguments.insert(arguments.begin(), {program, fmt::format("--parent-fd={}", kParentFd)});

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, childs_end.get(), kParentFd);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, kParentFd + 1);
  // In a session of its own, a Ctrl-C that the program survives doesn't reach the worker.
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  const int error = ::posix_spawnp(&pid_, program.c_str(), &actions, &attributes,
                                   c_strings(arguments).data(), c_strings(environment).data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw system_failure("cannot start " + quote(program.native()), error);
  close_on_fork(socket_.get(), true);
}

LaunchedWorker::~LaunchedWorker() {
  if (forked()) {
    socket_.release();
    return;
  }
  close_on_fork(socket_.get(), false);
  ask_to_stop();
  reap();
}

void LaunchedWorker::wait_until_ready() {
  std::string lines;
  while (!lines.ends_with("\n\n")) {
    std::array<char, 256> buffer{};
    const ssize_t count = TEMP_FAILURE_RETRY(::read(socket_.get(), buffer.data(), buffer.size()));
    if (count <= 0) {
      const int status = reap();
      throw failure(ErrorCode::kWorkerLost,
                    "launch: opchaind ended with {} {} before it was ready; see its message above",
                    WIFSIGNALED(status) ? "signal" : "status",
                    WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status))
          .error();
    }
    lines.append(buffer.data(), static_cast<std::size_t>(count));
  }
  address_ = parse_address(lines.substr(0, lines.find('\n'))).value_or_throw();
}

bool LaunchedWorker::wait_for_exit(std::chrono::milliseconds timeout) const {
  pollfd watch{socket_.get(), POLLRDHUP, 0};
  return TEMP_FAILURE_RETRY(::poll(&watch, 1, static_cast<int>(timeout.count()))) > 0;
}

bool LaunchedWorker::exited() const { return wait_for_exit({}); }

void LaunchedWorker::ask_to_stop() const { ::shutdown(socket_.get(), SHUT_WR); }

int LaunchedWorker::reap() {
  int status = 0;
  if (pid_ == 0) return status;
  if (!wait_for_exit(kStopTimeout)) ::kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(::waitpid(pid_, &status, 0));
  pid_ = 0;
  // A worker that was killed has left its socket behind.
  if (WIFSIGNALED(status) && address_.is_unix()) ::unlink(address_.path.c_str());
  return status;
}

std::vector<std::shared_ptr<LaunchedWorker>> launch_workers(std::size_t count,
                                                            const LaunchOptions& options) {
  if (count == 0 || count > kMaxWorkers) {
    throw invalid("launch: it starts 1 to {} workers, not {}", kMaxWorkers, count).error();
  }
  secure_default_address().throw_if_failed();
  const fs::path stem =
      fs::path(default_address().path).replace_filename(random_secret().substr(0, 8));
  std::optional<TokenFile> token_file;
  if (options.tcp) token_file.emplace(stem);
  const fs::path program = options.program.empty() ? installed_program() : options.program;

  std::vector<std::shared_ptr<LaunchedWorker>> workers;
  for (std::size_t n = 0; n < count; ++n) {
    std::vector<std::string> environment = worker_environment(count, options);
    environment.push_back(fmt::format("OPCHAIN_NAME=local-{}", n));
    std::vector<std::string> arguments = {
        fmt::format("--listen=unix:{}-{}.sock", stem.string(), n)};
    if (token_file) arguments = {"--listen=127.0.0.1:0", "--token-file=" + token_file->path()};
    arguments.insert(arguments.end(), options.arguments.begin(), options.arguments.end());
    workers.push_back(std::make_shared<LaunchedWorker>(program, std::move(arguments),
                                                       std::move(environment),
                                                       token_file ? token_file->token() : ""));
  }
  for (const auto& worker : workers) worker->wait_until_ready();
  return workers;
}

}  // namespace opchain::detail
