// Blocking calls to a worker's diagnosis service. They throw Error.
#pragma once

#include "client/ctl/admin_client.h"
#include "opchain/v1/diagnosis.pb.h"

namespace opchain::ctl {

v1::ListWaitsResponse ask(const AdminClient& worker, const v1::ListWaitsRequest& request);
v1::StartTraceResponse ask(const AdminClient& worker, const v1::StartTraceRequest& request);
v1::ReadTraceResponse ask(const AdminClient& worker, const v1::ReadTraceRequest& request);

}  // namespace opchain::ctl
