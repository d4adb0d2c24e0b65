// The floor of a round trip: 64 bytes echoed by another process on a synchronous gRPC stream.
#include <grpcpp/grpcpp.h>

#include <array>

#include "bench/child.h"
#include "bench/measure.h"
#include "opchain/v1/worker.grpc.pb.h"
#include "proto/channel.h"

namespace opchain::bench {
namespace {

class Echo final : public v1::Worker::Service {
  grpc::Status Stream(grpc::ServerContext* /*context*/,
                      grpc::ServerReaderWriter<v1::Report, v1::Batch>* stream) override {
    v1::Report report;
    v1::Result& result = *report.add_results();
    for (v1::Batch batch; stream->Read(&batch); stream->Write(report)) {
      result.set_data(batch.ops(0).data());
    }
    return grpc::Status::OK;
  }
};

void serve(int port_pipe) {
  wire::skip_deadlock_detection();
  Echo echo;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                          .RegisterService(&echo)
                          .BuildAndStart();
  if (::write(port_pipe, &port, sizeof port) == sizeof port) server->Wait();
}

}  // namespace

Samples grpc_ping() {
  constexpr int kTrips = 2000;
  std::array<int, 2> ends{};
  require(::pipe(ends.data()) == 0, "no pipe");
  const Child child([&] { serve(ends[1]); });
  int port = 0;
  require(::read(ends[0], &port, sizeof port) == sizeof port, "no port");

  v1::Worker::Stub stub(
      wire::dial({.host = "127.0.0.1", .port = static_cast<std::uint16_t>(port)}, nullptr));
  grpc::ClientContext context;
  const auto stream = stub.Stream(&context);
  v1::Batch batch;
  batch.add_ops()->set_data(std::string(64, 'x'));
  v1::Report report;
  Samples samples;
  for (int repeat = 0; repeat < 6; ++repeat) {
    const double time = seconds([&] {
      for (int trip = 0; trip < kTrips; ++trip)
        require(stream->Write(batch) && stream->Read(&report), "ping");
    });
    if (repeat > 0) samples["gRPC ping"].push_back(time / kTrips * 1e6);
  }
  return samples;
}

}  // namespace opchain::bench
