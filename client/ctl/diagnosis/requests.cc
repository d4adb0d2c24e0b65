#include "client/ctl/diagnosis/requests.h"

#include "client/ctl/calls.h"
#include "opchain/v1/diagnosis.grpc.pb.h"

namespace opchain::ctl {

v1::ListWaitsResponse ask(const AdminClient& worker, const v1::ListWaitsRequest& request) {
  return worker.call(&v1::Diagnosis::Stub::ListWaits, request);
}

v1::StartTraceResponse ask(const AdminClient& worker, const v1::StartTraceRequest& request) {
  return worker.call(&v1::Diagnosis::Stub::StartTrace, request);
}

v1::ReadTraceResponse ask(const AdminClient& worker, const v1::ReadTraceRequest& request) {
  return worker.call(&v1::Diagnosis::Stub::ReadTrace, request);
}

}  // namespace opchain::ctl
