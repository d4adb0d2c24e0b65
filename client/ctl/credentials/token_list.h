// The text of a tokens.yaml, to which users are added without touching what is there.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "client/ctl/credentials/request.h"

namespace opchain::ctl {

// A file with no tokens yet.
std::string empty_token_list();

// `text`, which is that of `file`, and then an entry for each user. Throws if a name is taken, or
// if the result wouldn't be read as meant. No error shows any of the text.
std::string with_users(std::string text, std::span<const User> users,
                       const std::filesystem::path& file);

}  // namespace opchain::ctl
