// A folder for things that nobody else may read or replace.
#pragma once

#include <string>

#include "core/status.h"

namespace opchain {

// Makes it if it is missing. Fails unless it is then a folder of this user with mode 700.
Status make_private_folder(const std::string& path);

}  // namespace opchain
