#include "tests/fault/footprint.h"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "core/limits.h"

namespace opchain::testing::fault {
namespace {

namespace fs = std::filesystem;

constexpr char kSockets[] = "sockets";
constexpr char kSharedFiles[] = "descriptors of shared memory";
constexpr char kSharedMappings[] = "mappings of shared memory";
const std::string kThreads = "threads called ";

std::size_t count_of(const Footprint& footprint, const std::string& kind) {
  const auto found = footprint.find(kind);
  return found == footprint.end() ? 0 : found->second;
}

}  // namespace

Footprint footprint_of(pid_t pid) {
  const fs::path process = fmt::format("/proc/{}", pid);
  Footprint footprint;
  // An entry may go while it is read.
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(process / "fd", gone)) {
    const std::string target = fs::read_symlink(entry, gone);
    if (target.starts_with("socket:")) {
      ++footprint[kSockets];
    } else if (target.starts_with("/memfd:")) {
      ++footprint[kSharedFiles];
    } else if (!gone) {
      ++footprint["descriptors of " + (target.starts_with("anon_inode:") ? target : "files")];
    }
  }
  std::ifstream mappings(process / "maps");
  for (std::string line; std::getline(mappings, line);) {
    if (line.contains("/memfd:")) ++footprint[kSharedMappings];
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(process / "task", gone)) {
    std::ifstream file(entry.path() / "comm");
    if (std::string name; std::getline(file, name)) ++footprint[kThreads + name];
  }
  return footprint;
}

Footprint baseline(const Footprint& when_new, Footprint after_first_use) {
  for (const char* const kind : {kSockets, kSharedFiles, kSharedMappings}) {
    after_first_use[kind] = count_of(when_new, kind);
  }
  // These pools grow on demand, up to a bound. gRPC's have up to two threads a core.
  after_first_use[kThreads + "task"] = Limits::kMaxCompilerThreads;
  for (const char* const pool :
       {"default-executo", "resolver-execut", "event_engine", "grpc_global_tim", "timer_manager"}) {
    after_first_use[kThreads + pool] = 2 * std::max(std::thread::hardware_concurrency(), 2U);
  }
  return after_first_use;
}

std::string excess(const Footprint& now, const Footprint& baseline) {
  std::string text;
  for (const auto& [kind, count] : now) {
    const std::size_t most = count_of(baseline, kind);
    if (count > most) text += fmt::format(" {} {}, not {};", count, kind, most);
  }
  return text;
}

}  // namespace opchain::testing::fault
