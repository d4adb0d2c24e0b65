#include "client/src/fork.h"

#include <pthread.h>

#include "opchain/error.h"

namespace opchain::detail {

void throw_forked() {
  throw Error(ErrorCode::kSessionClosed,
              "this process was forked from one that had opened a cluster, so it can't use "
              "opchain; fork before that, or start a new program, as Python's \"spawn\" and "
              "\"forkserver\" methods do");
}

void watch_for_forks() {
  refuse_if_forked();
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(nullptr, nullptr, [] { forked_flag = true; });
}

}  // namespace opchain::detail
