#include "client/ctl/workers.h"

#include <algorithm>

#include "core/system/environment.h"
#include "proto/tls.h"

namespace opchain::ctl {

Workers::Workers(const GlobalOptions& options) {
  const Identity identity =
      resolve_identity(options.token_file, options.credentials).value_or_throw();
  const std::shared_ptr<wire::Tls> tls = identity.tls ? wire::Tls::make(*identity.tls) : nullptr;
  std::vector<Address> places;
  for (const Address& address : resolve_workers(options.workers).value_or_throw()) {
    if (std::ranges::contains(places, without_name(address))) continue;
    places.push_back(without_name(address));
    clients_.emplace_back(address, identity.token, tls, options.timeout);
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
