// What `credentials create` is asked to add.
#pragma once

#include <string>
#include <vector>

#include "client/ctl/commands.h"
#include "client/ctl/credentials/certificates.h"

namespace opchain::ctl {

struct User {
  std::string name;
  std::string role;
  // As it was typed. Empty for none.
  std::string quota;
  std::string token;
};

// With a fresh token.
User make_user(const std::string& name, const std::string& role);

// Every name in it can be that of a folder.
struct CredentialsRequest {
  std::vector<Subject> nodes;
  std::vector<User> users;
  int days = 0;
};

// Throws kInvalidArgument, with the option at fault.
CredentialsRequest parse_request(const CredentialsOptions& options);

}  // namespace opchain::ctl
