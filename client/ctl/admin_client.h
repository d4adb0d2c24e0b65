// Blocking calls to one worker's admin service. They throw Error.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "core/system/address.h"
#include "opchain/v1/admin.pb.h"

namespace opchain::ctl {

class AdminClient {
 public:
  // No call waits longer than `timeout` for the worker's next message.
  AdminClient(const Address& address, std::string token, std::chrono::milliseconds timeout);
  AdminClient(AdminClient&&) noexcept;
  ~AdminClient();

  // As --worker takes it.
  const std::string& address() const;

  v1::WorkerStatus status() const;
  v1::ListSessionsResponse list_sessions() const;
  void end_session(std::uint64_t number) const;
  v1::ListObjectsResponse list_objects(const v1::ListObjectsRequest& request) const;
  v1::InspectObjectResponse inspect_object(const v1::ObjectName& object) const;
  void remove_object(const v1::ObjectName& object) const;

  // Passes each chunk to `consume`, whose own time doesn't count against the timeout. Throws
  // kCancelled soon after `interrupted` is set.
  void read_object(const v1::ObjectName& object, const std::atomic<bool>& interrupted,
                   const std::function<void(const v1::Chunk&)>& consume) const;

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace opchain::ctl
