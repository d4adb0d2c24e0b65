// The wire's descriptions of workers, jobs and objects, as the printer takes them.
#pragma once

#include "client/ctl/value.h"
#include "core/tensor_view.h"
#include "opchain/v1/admin.pb.h"

namespace opchain::ctl {

// Joins records.
Record operator+(Record first, const Record& second);

// One word, such as "serving" or "unreachable".
std::string state_of(const Result<v1::WorkerStatus>& response);
// An older worker has no TLS, and counts neither processor time, transfers nor a session's ops.
inline bool predates_figures(const v1::WorkerStatus& worker) { return worker.tls().empty(); }
// draining and drain_left_ms.
Record describe(const v1::DrainState& drain);

Value job_value(const v1::ClientInfo& client);

// name, session and id.
Record describe(const v1::ObjectName& object);
// dtype and shape, which are absent if there is no `spec`.
Record describe(const TensorSpec* spec);
Record describe(const v1::ObjectInfo& info);
// All of the above, with statistics and a preview.
Record describe(const v1::InspectObjectResponse& inspection);

}  // namespace opchain::ctl
