#include "daemon/runtime/ops/session_ops.h"

#include <algorithm>
#include <array>

namespace opchain::daemon {
namespace {

constexpr OpType::Range kOne{1, 1};

constexpr auto kSessionOps = std::to_array<OpType>({
    {.name = "fetch", .run = run_fetch, .inputs = kOne},
    {.name = "call",
     .run = run_call,
     .inputs = {1, Limits::kMaxOperands},
     .outputs = {0, Limits::kMaxOperands},
     .waits_for_inputs = false,
     .is_composite = true},
    {.name = "define", .run = run_define, .outputs = kOne},
    {.name = "upload", .run = run_upload, .outputs = kOne},
    {.name = "append", .run = run_append, .inputs = kOne, .waits_for_inputs = false},
    {.name = "describe", .run = run_describe, .inputs = kOne, .waits_for_inputs = false},
    {.name = "export", .run = run_export, .inputs = kOne, .outputs = {0, 1}},
    {.name = "import", .run = run_import, .outputs = kOne, .is_transfer = true},
    {.name = "move",
     .run = run_move,
     .inputs = kOne,
     .outputs = kOne,
     .waits_for_inputs = false,
     .is_transfer = true},
    {.name = "fill", .run = run_fill, .inputs = kOne, .waits_for_inputs = false},
    {.name = "group.create", .run = run_create_group, .outputs = kOne},
    {.name = "group.join", .run = run_join_group, .inputs = kOne},
    {.name = "group.report", .run = run_report_group, .inputs = kOne},
    {.name = "sync", .run = run_sync},
    {.name = "publish", .run = run_publish, .inputs = kOne, .has_side_effects = true},
    {.name = "lookup", .run = run_lookup, .outputs = kOne},
    {.name = "remove", .run = run_remove, .has_side_effects = true},
    {.name = "header", .run = run_header},
    {.name = "load", .run = run_load, .outputs = {1, Limits::kMaxOperands}},
    {.name = "save",
     .run = run_save,
     .inputs = {0, Limits::kMaxOperands},
     .has_side_effects = true},
});

// By kind. Their shape rules count the operands.
constexpr auto kCollectives = [] {
  constexpr OpType::Range kAny{0, Limits::kMaxOperands};
  std::array<OpType, static_cast<std::size_t>(Collective::kRecv) + 1> types;
  for (std::size_t kind = 0; kind < types.size(); ++kind) {
    types[kind] = {.name = "collective",
                   .run = run_collective,
                   .inputs = kAny,
                   .outputs = kAny,
                   .collective = static_cast<Collective>(kind)};
  }
  return types;
}();

}  // namespace

const OpType* find_session_op(std::string_view name) {
  if (const std::optional<Collective> kind = find_collective(name)) {
    return &kCollectives[static_cast<std::size_t>(*kind)];
  }
  const auto* const found = std::ranges::find(kSessionOps, name, &OpType::name);
  return found == kSessionOps.end() ? nullptr : found;
}

}  // namespace opchain::daemon
