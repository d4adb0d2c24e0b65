// Runs greeter.cc as the child of a test, and talks to it.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <catch2/catch.hpp>
#include <csignal>
#include <string>
#include <vector>

#include "core/system/address.h"
#include "core/system/descriptor.h"
#include "tests/unit/system/results.h"

namespace opchain::testing {

inline bool becomes_readable(const Descriptor& source, int within_ms = 20'000) {
  pollfd wanted = {source.get(), POLLIN, 0};
  return ::poll(&wanted, 1, within_ms) == 1;
}

// Up to and including `end`, or else all that there is.
inline std::string read_until(const Descriptor& source, std::string_view end) {
  std::string text;
  char next = 0;
  while (!text.ends_with(end) && becomes_readable(source) && ::read(source.get(), &next, 1) == 1) {
    text += next;
  }
  return text;
}

class Greeter {
 public:
  // `variables` are its whole environment.
  explicit Greeter(std::vector<std::string> flags, std::vector<std::string> variables = {}) {
    const Descriptor child_link = connect(link_);
    const Descriptor child_log = connect(log_);
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, child_log.get(), STDOUT_FILENO);
    ::posix_spawn_file_actions_adddup2(&actions, child_log.get(), STDERR_FILENO);
    ::posix_spawn_file_actions_adddup2(&actions, child_link.get(), 3);
    flags.insert(flags.begin(), {"greeter", "--parent-fd=3", "--shutdown-grace=0"});
    const int error = ::posix_spawn(&pid_, OPCHAIN_GREETER, &actions, nullptr,
                                    pointers(flags).data(), pointers(variables).data());
    ::posix_spawn_file_actions_destroy(&actions);
    REQUIRE(error == 0);
  }
  Greeter(const Greeter&) = delete;
  Greeter& operator=(const Greeter&) = delete;
  ~Greeter() {
    if (pid_ == 0) return;
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }
  void signal(int number) const { REQUIRE(::kill(pid_, number) == 0); }
  void abandon() { link_ = {}; }

  // Waits until it is ready. Empty if it gave up.
  std::vector<Address> addresses() const {
    std::vector<Address> found;
    for (std::string line; (line = read_until(link_, "\n")).size() > 1;) {
      found.push_back(value_of(parse_address(line.substr(0, line.size() - 1))));
    }
    return found;
  }

  std::string log_until(std::string_view end) const { return read_until(log_, end); }

  // Waits for its end, and adds to `log`. -1 if a signal killed it, or if it doesn't end.
  int exit_status() {
    log += log_until("the end of the output");
    char unused = 0;
    if (::recv(log_.get(), &unused, 1, MSG_DONTWAIT) != 0) return -1;
    int status = 0;
    ::waitpid(std::exchange(pid_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  std::string log;

 private:
  static Descriptor connect(Descriptor& ours) {
    int ends[2];
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    ours = Descriptor(ends[0]);
    return Descriptor(ends[1]);
  }

  static std::vector<char*> pointers(std::vector<std::string>& texts) {
    std::vector<char*> result(texts.size() + 1);
    for (std::size_t i = 0; i < texts.size(); ++i) result[i] = texts[i].data();
    return result;
  }

  pid_t pid_ = 0;
  Descriptor link_;
  Descriptor log_;
};

}  // namespace opchain::testing
