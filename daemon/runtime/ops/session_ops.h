// The bodies of all ops. proto/opchain/v1/op.proto says what each does.
#pragma once

#include "daemon/runtime/op.h"

namespace opchain::daemon {

// `co_await news_of(op, object)` goes on when the object has changed, or the op is woken otherwise.
inline auto news_of(Op& op, Object& object, Wait reason = Wait::kInput) {
  if (!op.is_linked()) object.waiters.push_back(op);
  return op.until(reason, [&op] { return !op.is_linked(); });
}

// composite.cc
Activity run_define(Op& op);
Activity run_call(Op& op);
Activity run_custom(Op& op);
// Makes the op's output the empty tensor that a function or a group is to every other op.
Status make_handle(Op& op);

// compute.cc
Activity run_tensor_op(Op& op);

// transfers.cc
Activity run_fetch(Op& op);
Activity run_describe(Op& op);
Activity run_export(Op& op);
Activity run_import(Op& op);

// upload.cc
Activity run_upload(Op& op);
Activity run_append(Op& op);
// Waits until an upload has its storage, and hands that out to be filled. end_fill() must follow.
Activity run_fill(Op& op);
void end_fill(Session& session, Id id, bool is_whole);

// groups.cc
Activity run_create_group(Op& op);
Activity run_join_group(Op& op);
Activity run_report_group(Op& op);

// collective.cc
Activity run_collective(Op& op);

// move.cc
Activity run_move(Op& op);

// storage.cc
Activity run_publish(Op& op);
Activity run_lookup(Op& op);
Activity run_remove(Op& op);
Activity run_header(Op& op);
Activity run_load(Op& op);
Activity run_save(Op& op);

// sync.cc
Activity run_sync(Op& op);

// Stands for every op of core's registry, whose shape rules check the inputs.
inline constexpr OpType kTensorOp{
    .name = "op", .run = run_tensor_op, .inputs = {0, Limits::kMaxOperands}, .outputs = {1, 1}};

// Stands for every op of a plugin.
inline constexpr OpType kCustomOp{.name = "op",
                                  .run = run_custom,
                                  .inputs = {0, Limits::kMaxCustomOperands},
                                  .outputs = {0, Limits::kMaxCustomOperands},
                                  .is_composite = true};

// Null if there is no such op.
const OpType* find_session_op(std::string_view name);

}  // namespace opchain::daemon
