// The one exception type of the library.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace opchain {

// The values are those of the wire protocol.
enum class ErrorCode : std::uint8_t {
  kInvalidArgument = 1,  // The call is wrong.
  kFailed,               // An op ran and failed, as on an integer division by zero.
  kFreed,                // The id was defined and has been freed.
  kUnknown,              // No op defined the id in time.
  kCancelled,
  kDeadlineExceeded,
  kOutOfMemory,       // The message gives the bytes wanted, the bytes used and the limit.
  kLimitExceeded,     // Any other limit of docs/limits.md.
  kSkipped,           // A side effect was withheld after a failure that nobody had seen.
  kNotFound,          // No such published name, file, or tensor in a file.
  kPermissionDenied,  // A wrong token, role or certificate, or a path outside data_dir.
  kIo,                // A file could not be read or written.
  kBadFile,           // A file's contents are malformed or unsupported.
  kWorkerLost,
  kWorkerRestarted,
  kSessionClosed,  // By its client, by an operator, or because its lease ran out.
  kVersionMismatch,
  kInternal,
  kDeviceLost,  // A GPU has failed for good. Its worker's other devices go on.
  kDraining,    // An operator is emptying the worker, which takes no new sessions.
};

// Narrows kInvalidArgument and kFailed down. The values are those of the wire protocol.
enum class Cause : std::uint8_t {
  kOther,
  kDType,           // The op isn't defined for an operand's dtype.
  kIndex,           // An index or an axis is out of range.
  kOverflow,        // An integer scalar doesn't fit its dtype.
  kDivisionByZero,  // Of integers.
};

// Such as "out_of_memory".
std::string_view to_string(ErrorCode code);

struct ErrorDetails {
  ErrorCode code = ErrorCode::kInternal;
  std::string message;
  std::string op = {};
  std::string worker = {};
  // Equal in all copies of one failure that a worker raised; 0 for an error raised elsewhere.
  std::uint64_t id = 0;
  Cause cause = Cause::kOther;
  // The label that the client gave the op that failed first, or 0.
  std::uint32_t origin = 0;
};

// what() is complete for people. Programs should look at code(), never at the text.
class Error : public std::runtime_error {
 public:
  explicit Error(std::shared_ptr<const ErrorDetails> details)
      : std::runtime_error(details->message), details_(std::move(details)) {}
  Error(ErrorCode code, std::string message)
      : Error(std::make_shared<const ErrorDetails>(ErrorDetails{code, std::move(message)})) {}

  ErrorCode code() const { return details_->code; }
  Cause cause() const { return details_->cause; }
  // The op that failed first, which may be far upstream of the tensor that was fetched; or empty.
  const std::string& op() const { return details_->op; }
  // The worker at fault, or empty.
  const std::string& worker() const { return details_->worker; }
  const std::shared_ptr<const ErrorDetails>& details() const { return details_; }

 private:
  std::shared_ptr<const ErrorDetails> details_;
};

}  // namespace opchain
