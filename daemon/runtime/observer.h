// How a trace follows ops. A worker without an observer pays one branch for each step of an op.
#pragma once

#include "daemon/runtime/op.h"

namespace opchain::daemon {

// It is called on the loop, in the middle of a session's turn, and must change nothing there.
class Observer {
 public:
  // The op's body is about to start, or to go on.
  virtual void runs(const Op& op) = 0;
  // It has stopped for Op::wait.
  virtual void waits(const Op& op) = 0;
  // One of its collectives, sends or recvs has an outcome.
  virtual void has_exchanged(const Op& op, const Exchange& exchange) = 0;
  // Only an op that has run gets here.
  virtual void ends(const Op& op, const Status& status) = 0;

 protected:
  ~Observer() = default;
};

}  // namespace opchain::daemon
