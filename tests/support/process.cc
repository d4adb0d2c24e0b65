#include "tests/support/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

namespace opchain::testing {
namespace {

using Clock = std::chrono::steady_clock;

std::vector<char*> pointers(std::vector<std::string>& strings) {
  std::vector<char*> result(strings.size() + 1);
  for (std::size_t n = 0; n < strings.size(); ++n) result[n] = strings[n].data();
  return result;
}

}  // namespace

bool eventually(const std::function<bool()>& condition, std::chrono::milliseconds timeout) {
  const auto deadline = Clock::now() + timeout;
  while (!condition()) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

std::chrono::duration<double> timed(const std::function<void()>& action) {
  const auto start = Clock::now();
  action();
  return Clock::now() - start;
}

Process::Process(std::vector<std::string> command, std::vector<std::string> environment,
                 int extra_fd) {
  // The first definition of a name is the one that counts.
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("OPCHAIN_")) environment.emplace_back(*entry);
  }
  const std::vector<char*> arguments = pointers(command);
  const std::vector<char*> variables = pointers(environment);
  const std::string out = output_ / "out";
  const std::string err = output_ / "err";

  pid_ = ::fork();
  if (pid_ < 0) throw std::runtime_error("fork failed");
  if (pid_ > 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::dup2(::open("/dev/null", O_RDONLY), STDIN_FILENO);
  ::dup2(::creat(out.c_str(), 0600), STDOUT_FILENO);
  ::dup2(::creat(err.c_str(), 0600), STDERR_FILENO);
  if (extra_fd >= 0) ::dup2(::dup(extra_fd), 3);
  ::closefrom(extra_fd >= 0 ? 4 : 3);
  ::execvpe(arguments[0], arguments.data(), variables.data());
  ::_exit(127);
}

Process::~Process() {
  signal(SIGKILL);
  wait();
}

void Process::signal(int number) const {
  if (!status_) ::kill(pid_, number);
}

std::optional<int> Process::wait(std::chrono::milliseconds timeout) {
  int status = 0;
  if (!status_ && eventually([&] { return ::waitpid(pid_, &status, WNOHANG) == pid_; }, timeout)) {
    status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  }
  return status_;
}

Finished run(std::vector<std::string> command, std::vector<std::string> environment,
             std::chrono::milliseconds timeout) {
  const std::string name = command.at(0);
  Process process(std::move(command), std::move(environment));
  const std::optional<int> status = process.wait(timeout);
  if (!status) throw std::runtime_error(name + " didn't end in time: " + process.err());
  return {*status, process.out(), process.err()};
}

std::size_t memory_of(pid_t pid, const std::string& field) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field + ":")) return std::stoul(line.substr(field.size() + 1)) * 1024;
  }
  throw std::runtime_error("the process has no " + field);
}

std::chrono::duration<double> processor_time(pid_t pid) {
  clockid_t clock = 0;
  timespec time{};
  if (::clock_getcpuclockid(pid, &clock) != 0 || ::clock_gettime(clock, &time) != 0) {
    throw std::runtime_error("the process has no clock");
  }
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace opchain::testing
