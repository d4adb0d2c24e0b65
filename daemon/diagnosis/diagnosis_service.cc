// opchain.v1.Diagnosis.
#include "daemon/diagnosis/tracer.h"
#include "daemon/diagnosis/waits.h"
#include "daemon/server/call.h"
#include "daemon/server/services.h"
#include "opchain/v1/diagnosis.pb.h"

namespace opchain::daemon {
namespace {

Status answer_waits(Frontend& frontend, const Caller& caller, const v1::ListWaitsRequest& request,
                    v1::ListWaitsResponse& response) {
  list_waits(frontend.worker, caller, request.job(), response);
  return {};
}

class DiagnosisService final : public Service {
 public:
  grpc::Service& methods() override { return methods_; }

  // The handlers own the tracer, so it goes on the loop when the server shuts down, and before the
  // worker does.
  void start(Frontend& frontend) override {
    const auto tracer = std::make_shared<Tracer>(frontend.worker);
    serve_unary(frontend, methods_, "ListWaits", answer_waits);
    serve_admins(frontend, "StartTrace", tracer, &Tracer::start);
    serve_admins(frontend, "ReadTrace", tracer, &Tracer::read);
  }

 private:
  template <class Request, class Response>
  void serve_admins(Frontend& frontend, const char* method, const std::shared_ptr<Tracer>& tracer,
                    Status (Tracer::*handler)(const Request&, Response&)) {
    serve_unary<Request, Response>(
        frontend, methods_, method,
        [tracer, handler](Frontend& at, const Caller& caller, const Request& in, Response& out) {
          OPCHAIN_RETURN_IF_FAILED(at.gate.require_admin(caller, "trace it"));
          return (*tracer.*handler)(in, out);
        });
  }

  Methods methods_{*v1::ListWaitsRequest::descriptor(), "Diagnosis"};
};

}  // namespace

std::unique_ptr<Service> make_diagnosis_service() { return std::make_unique<DiagnosisService>(); }

}  // namespace opchain::daemon
