// A file that takes the place of another only when it is whole.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

namespace opchain::ctl {

// It is written beside its destination, and removed unless committed. Its functions throw Error.
class Replacement {
 public:
  // A symbolic link is followed, and a file that exists keeps its mode.
  explicit Replacement(const std::string& path);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  void append(std::string_view text);
  void commit();

 private:
  [[noreturn]] void fail(std::string_view reason) const;
  void check(bool succeeded) const;

  const std::string label_;
  std::filesystem::path destination_;
  std::filesystem::path temporary_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

}  // namespace opchain::ctl
