#include "client/ctl/workers.h"

#include <algorithm>

#include "core/system/environment.h"

namespace opchain::ctl {

Workers::Workers(const GlobalOptions& options) {
  const std::string token = resolve_token(options.token_file).value_or_throw();
  for (const Address& address : resolve_workers(options.workers).value_or_throw()) {
    if (std::ranges::count(clients_, to_string(address), &AdminClient::address) > 0) continue;
    clients_.emplace_back(address, token, options.timeout);
  }
}

const AdminClient& Workers::only() const {
  if (clients_.size() == 1) return clients_.front();
  throw Error(ErrorCode::kInvalidArgument,
              fmt::format("this command is about one worker, and {} were given: choose one, as in "
                          "--worker {}",
                          clients_.size(), clients_.front().address()));
}

Field Workers::address_field(const std::string& address) const {
  return {"address", "Address", text_value(address),
          clients_.size() > 1 ? Shown::kEverywhere : Shown::kInDetails};
}

}  // namespace opchain::ctl
