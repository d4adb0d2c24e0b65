// What a TCP listener's address stands for, and whether the worker may listen there.
#pragma once

#include <vector>

#include "core/system/socket_address.h"
#include "daemon/config/config.h"

namespace opchain::daemon {

// Every IP address of `listener`, once. Fails without a token, and without TLS or trusted_network
// if any of them is beyond loopback. This is the only way to get something to bind, so a name that
// changes its meaning after the configuration was checked still can't expose the worker.
Result<std::vector<SocketAddress>> permitted_endpoints(const Address& listener,
                                                       const Config& config);

}  // namespace opchain::daemon
