// A session driven through the bare protocol, as a client in another language would.
#pragma once

#include <google/protobuf/text_format.h>

#include "opchain/v1/worker.grpc.pb.h"
#include "proto/channel.h"
#include "proto/convert.h"
#include "tests/cluster/cluster_test.h"

namespace v1 = opchain::v1;

template <class Message>
Message parse(const std::string& text) {
  Message message;
  REQUIRE(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

// The code of a failure, or nothing.
inline std::optional<ErrorCode> code_of(const oc::Status& status) {
  return status.ok() ? std::nullopt : std::optional(status.code());
}

class RawSession {
 public:
  explicit RawSession(const WorkerProcess& worker, std::string token = kToken)
      : token(std::move(token)),
        channel(oc::wire::dial(oc::parse_address(worker.address()).value_or_throw(), worker.tls())),
        stub(channel) {}

  std::unique_ptr<grpc::ClientContext> context() const {
    auto call = std::make_unique<grpc::ClientContext>();
    oc::wire::authorize(*call, token);
    call->set_deadline(std::chrono::system_clock::now() + kPatience);
    return call;
  }
  template <class Request, class Response>
  oc::Status call(grpc::Status (v1::Worker::Stub::*method)(grpc::ClientContext*, const Request&,
                                                           Response*),
                  const Request& request, Response& response) {
    const auto call = context();
    return oc::wire::call_status((stub.*method)(call.get(), request, &response), *call, "w");
  }

  oc::Status open(const std::string& request = "protocol_version: 1 lease_ms: 600000") {
    return call(&v1::Worker::Stub::OpenSession, parse<v1::OpenSessionRequest>(request), opened);
  }
  // The refusal, or else the failure in the result.
  oc::Status execute(const v1::Op& op) {
    v1::ExecuteOpRequest request;
    request.set_session(opened.session());
    *request.mutable_op() = op;
    const oc::Status status = call(&v1::Worker::Stub::ExecuteOp, request, result);
    return status.ok() && result.has_error() ? oc::wire::decode(result.error()) : status;
  }
  oc::Status execute(const std::string& op) { return execute(parse<v1::Op>(op)); }
  oc::Status free(std::uint64_t id) {
    v1::FreeRequest request;
    request.set_session(opened.session());
    request.add_ids(id);
    v1::Empty none;
    return call(&v1::Worker::Stub::Free, request, none);
  }

  oc::Result<Ints> fetch(const v1::FetchRequest& request) {
    const auto call = context();
    const auto reader = stub.Fetch(call.get(), request);
    std::string bytes;
    oc::Status status;
    for (v1::Chunk chunk; reader->Read(&chunk); bytes += chunk.data()) {
      if (chunk.has_error()) status = oc::wire::decode(chunk.error());
    }
    OPCHAIN_RETURN_IF_FAILED(oc::wire::call_status(reader->Finish(), *call, "w"));
    if (!status.ok()) return status;
    Ints values(bytes.size() / sizeof(std::int64_t));
    std::ranges::copy(bytes, reinterpret_cast<char*>(values.data()));
    return values;
  }
  oc::Result<Ints> fetch(std::uint64_t id) {
    v1::FetchRequest request;
    request.set_session(opened.session());
    request.set_id(id);
    return fetch(request);
  }

  std::string token;
  std::shared_ptr<grpc::Channel> channel;
  v1::Worker::Stub stub;
  v1::OpenSessionResponse opened;
  v1::Result result;
};

class RawStream {
 public:
  explicit RawStream(RawSession& session, std::uint64_t ring = 0)
      : context_(session.context()), stream_(session.stub.Stream(context_.get())) {
    v1::Batch greeting;
    greeting.set_session(session.opened.session());
    greeting.set_ring(ring);
    send(greeting);
  }

  bool send(const v1::Batch& batch) { return stream_->Write(batch); }
  bool send(const std::string& batch) { return send(parse<v1::Batch>(batch)); }
  v1::Result next_result() {
    for (v1::Report report; stream_->Read(&report);) {
      if (report.results_size() > 0) return report.results(0);
    }
    FAIL("the stream ended");
    return {};
  }
  oc::Status ending() {
    for (v1::Report report; stream_->Read(&report);) {
    }
    return oc::wire::call_status(stream_->Finish(), *context_, "w");
  }

 private:
  std::unique_ptr<grpc::ClientContext> context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::Batch, v1::Report>> stream_;
};
