// Objects as operators see them. All of this is for the loop's thread.
#pragma once

#include "daemon/runtime/worker.h"
#include "opchain/v1/admin.pb.h"

namespace opchain::daemon {

void describe(const Worker& worker, const std::string& name, const Publication& publication,
              Time now, v1::ObjectInfo& info);
void describe(const Session& session, const Object& object, Time now, v1::ObjectInfo& info);

// Lists the first of the objects that match and that `caller` may see. It makes one pass over them,
// and its memory is in proportion to the request's limit.
Status select_objects(const Worker& worker, const Caller& caller,
                      const v1::ListObjectsRequest& request, v1::ListObjectsResponse& response);

}  // namespace opchain::daemon
