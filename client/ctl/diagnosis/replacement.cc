#include "client/ctl/diagnosis/replacement.h"

#include <fmt/core.h>
#include <unistd.h>

#include "core/system/secrets.h"
#include "core/text.h"

namespace opchain::ctl {

namespace fs = std::filesystem;

Replacement::Replacement(const std::string& path) : label_(quote(path)) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::exists(old) && !fs::is_regular_file(old)) fail("it is not a regular file");
  destination_ = fs::weakly_canonical(path, error);
  if (error) fail(error.message());
  if (!destination_.has_filename()) fail("it names no file");

  temporary_ =
      destination_.parent_path() / fmt::format(".opchain-{:016x}.partial", random_number());
  file_.reset(std::fopen(temporary_.c_str(), "wxe"));
  check(file_ != nullptr);
  if (fs::exists(old)) fs::permissions(temporary_, old.permissions() & fs::perms::all, error);
}

Replacement::~Replacement() {
  if (file_ != nullptr) ::unlink(temporary_.c_str());
}

void Replacement::append(std::string_view text) {
  check(std::fwrite(text.data(), 1, text.size(), file_.get()) == text.size());
}

void Replacement::commit() {
  check(std::fflush(file_.get()) == 0 && ::fsync(::fileno(file_.get())) == 0 &&
        std::rename(temporary_.c_str(), destination_.c_str()) == 0);
  file_.reset();
}

void Replacement::fail(std::string_view reason) const {
  throw Error(ErrorCode::kIo, fmt::format("cannot save {}: {}", label_, reason));
}

void Replacement::check(bool succeeded) const {
  if (!succeeded) fail(std::generic_category().message(errno));
}

}  // namespace opchain::ctl
