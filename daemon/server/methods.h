// The methods of a service, as gRPC is told of them.
#pragma once

#include <google/protobuf/descriptor.h>
#include <grpcpp/impl/service_type.h>

#include <deque>
#include <string>

#include "core/status.h"

namespace opchain::daemon {

// Each is declared to stream both ways, which is the same on the wire. gRPC then hands a call over
// as soon as it has its headers. It would otherwise hold any number of calls, from anyone, while
// their requests trickle in.
class Methods : public grpc::Service {
 public:
  // `sibling` is any message of the .proto file that has the service.
  Methods(const google::protobuf::Descriptor& sibling, const std::string& name)
      : service_(*sibling.file()->FindServiceByName(name)) {
    for (int index = 0; index < service_.method_count(); ++index) {
      paths_.push_back("/" + service_.full_name() + "/" + service_.method(index)->name());
      AddMethod(new grpc::internal::RpcServiceMethod(
          paths_.back().c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
      MarkMethodAsync(index);
    }
  }

  using grpc::Service::RequestAsyncBidiStreaming;

  int index_of(const std::string& name, const google::protobuf::Descriptor& request) const {
    const google::protobuf::MethodDescriptor* const method = service_.FindMethodByName(name);
    check_invariant(method != nullptr && method->input_type() == &request,
                    "a handler takes its method's request");
    return method->index();
  }

 private:
  const google::protobuf::ServiceDescriptor& service_;
  // gRPC keeps pointers to them.
  std::deque<std::string> paths_;
};

}  // namespace opchain::daemon
