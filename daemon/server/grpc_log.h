// gRPC's own log, which is the only place where it tells of a TLS handshake that has failed.
#pragma once

namespace opchain::daemon {

// From now on its lines and Protobuf's go to the worker's log, and at most 20 a second, as
// strangers cause them.
void adopt_grpc_log();

}  // namespace opchain::daemon
