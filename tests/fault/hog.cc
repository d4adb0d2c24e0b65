#include "tests/fault/hog.h"

#include <fmt/core.h>

#include "tests/cluster/raw_session.h"

namespace opchain::testing::fault {

Hog::Hog(const WorkerProcess& worker, std::size_t least_bytes)
    : session_(std::make_unique<RawSession>(worker)), least_bytes_(least_bytes) {
  session_->open().throw_if_failed();
}

Hog::~Hog() = default;

// Those that don't fit fail.
void Hog::take_more() {
  for (std::size_t bytes = kMemoryLimitBytes; bytes >= least_bytes_; bytes /= 2) {
    session_
        ->execute(fmt::format("name: 'upload' outputs: {} attributes {{ dtype: UINT8 shape: {} }}",
                              ++last_id_, bytes))
        .throw_if_failed();
  }
}

void Hog::leave() {
  v1::SessionRequest request;
  request.set_session(session_->opened.session());
  v1::Empty none;
  session_->call(&v1::Worker::Stub::CloseSession, request, none).throw_if_failed();
  // The uploads end in the session's next turn, which comes before the answer to another call.
  v1::ListDevicesResponse devices;
  session_->call(&v1::Worker::Stub::ListDevices, none, devices).throw_if_failed();
}

}  // namespace opchain::testing::fault
