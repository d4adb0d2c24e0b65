// A worker's runtime within this process, with its real device, files and groups.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "daemon/runtime/worker.h"
#include "opchain/v1/worker.pb.h"
#include "proto/bulk/pipe.h"
#include "tests/fuzz/choices.h"
#include "tests/fuzz/targets.h"

namespace opchain::fuzz {

struct Setting {
  static Setting choose(Choices& choices);

  std::size_t memory_bytes = 16 * kMiB;
  daemon::Fusion fusion = daemon::Fusion::kHot;
  daemon::Sharing sharing = daemon::Sharing::kPrivate;
  Limits limits = {};
  // If set, it comes between two ranks, at the end that was dialled.
  std::function<std::unique_ptr<wire::Pipe>(std::unique_ptr<wire::Pipe>)> meddle = {};
};

// Sends each list of batches to a session of its own, a batch of each in turn, and waits for the
// ops after a batch with a ping. It ends the process unless
//   - every op ends and returns its credit once, or else waits for a rank;
//   - work that takes long stops when its session closes;
//   - no session, group or byte of memory is left then.
// Returns the names of the ops that had a reply and succeeded.
Reached play(std::vector<std::vector<v1::Batch>> sessions, const Setting& setting = {});

// groups.cc: the ranks of one group, and some collectives between them.
std::vector<std::vector<v1::Batch>> group_sessions(Choices& choices, bool disturbed);

}  // namespace opchain::fuzz
