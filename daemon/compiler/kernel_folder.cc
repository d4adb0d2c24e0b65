#include "daemon/compiler/kernel_folder.h"

#include <fcntl.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/CachePruning.h>
#include <llvm/Support/MemoryBuffer.h>
#include <sys/stat.h>

#include <cstdlib>
#include <utility>

#include "core/system/descriptor.h"

namespace opchain::daemon {
namespace {

// Nothing that the generator makes comes near this.
constexpr off_t kMaxEntryBytes = 16 << 20;

std::string digest(const std::string& text) {
  return llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(text)), true);
}

// An entry is this, and then the code. It ties the code to its key, and shows any damage.
std::string seal(const std::string& key, const std::string& code) { return digest(key + code); }
constexpr std::size_t kSealBytes = 2 * LLVM_BLAKE3_OUT_LEN;

}  // namespace

// pruneCache() touches only files with this prefix.
std::string KernelFolder::entry(const std::string& key) const {
  return path_ / ("llvmcache-" + digest(key));
}

std::optional<std::string> KernelFolder::load(const std::string& key) const {
  if (path_.empty()) return std::nullopt;
  const Descriptor file(::open(entry(key).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  // This code is about to run, so it must be this user's own even if the folder has been swapped.
  if (!file || ::fstat(file.get(), &status) != 0 || status.st_uid != ::geteuid() ||
      status.st_size > kMaxEntryBytes) {
    return std::nullopt;
  }
  std::string contents(status.st_size, '\0');
  if (::read(file.get(), contents.data(), contents.size()) < ssize_t{kSealBytes}) {
    return std::nullopt;
  }
  std::string code = contents.substr(kSealBytes);
  if (!contents.starts_with(seal(key, code))) return std::nullopt;
  return code;
}

// There is no fsync: an entry that a power cut tears fails its seal.
void KernelFolder::store(const std::string& key, const std::string& code) const {
  if (path_.empty()) return;
  const std::string name = entry(key);
  std::string draft = name + ".XXXXXX";
  const Descriptor file(::mkostemp(draft.data(), O_CLOEXEC));
  if (!file) return;
  const std::string contents = seal(key, code) + code;
  if (std::cmp_not_equal(::write(file.get(), contents.data(), contents.size()), contents.size()) ||
      ::rename(draft.c_str(), name.c_str()) != 0) {
    ::unlink(draft.c_str());
  }

  llvm::CachePruningPolicy policy;
  policy.Interval = std::chrono::minutes(1);
  policy.Expiration = std::chrono::days(90);
  policy.MaxSizeFiles = kMaxEntries;
  policy.MaxSizePercentageOfAvailableSpace = 0;
  llvm::pruneCache(path_.native(), policy);
}

}  // namespace opchain::daemon
