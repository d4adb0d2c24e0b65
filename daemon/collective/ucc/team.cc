#include "daemon/collective/ucc/team.h"

#include <cstring>

#include "daemon/collective/ucc/closing.h"
#include "daemon/collective/ucc/pace.h"

namespace opchain::daemon::ucc {
namespace {

using namespace std::chrono_literals;

// A slow network's: a call that takes longer than this allows is waiting for somebody.
constexpr std::size_t kBytesPerMicrosecond = 256;

// The exchange is over by the time it returns, so its request needs no state.
ucc_status_t exchange(void* own, void* all, std::size_t bytes, void* all_gather, void** request) {
  const std::optional<std::string> gathered =
      (*static_cast<Team::AllGather*>(all_gather))({static_cast<const char*>(own), bytes});
  if (!gathered) return UCC_ERR_NO_RESOURCE;
  std::memcpy(all, gathered->data(), gathered->size());
  *request = all_gather;
  return UCC_OK;
}

template <class Side>
void attach(Blocks& blocks, Side& side) {
  if (blocks.counts.empty()) return;
  const ucc_coll_buffer_info_t whole = side.info;
  side.info_v = {whole.buffer, blocks.counts.data(), blocks.offsets.data(), whole.datatype,
                 whole.mem_type};
}

}  // namespace

// UCX's callbacks for an unfinished call reach into its request and its team until the context has
// gone, and by then UCC can free neither. So those two leak.
Team::~Team() {
  if (at_rest_) {
    while (api().team_destroy(team_) == UCC_INPROGRESS) std::this_thread::yield();
  }
  if (context_ != nullptr) close_context(api(), context_, at_rest_);
}

template <class Test>
Status Team::wait(std::size_t bytes, std::string_view action, Test test) const {
  const Pace pace(1ms + std::chrono::microseconds(bytes / kBytesPerMicrosecond), 5ms);
  ucc_status_t status = test();
  while (status > UCC_OK) {
    if (stop_.stop_requested()) return failure(ErrorCode::kCancelled, "UCC was told to stop");
    OPCHAIN_RETURN_IF_FAILED(library_.check(api().context_progress(context_), action));
    status = test();
    if (status > UCC_OK) pace.pause();
  }
  return library_.check(status, action);
}

Status Team::join(std::uint32_t rank, std::uint32_t ranks, AllGather all_gather) {
  const Result<ucc_context_h> context = library_.create_context();
  if (!context.ok()) return context.status();
  context_ = *context;
  all_gather_ = std::move(all_gather);

  const auto nothing_to_do = [](void* /*request*/) { return UCC_OK; };
  ucc_team_params_t params = {};
  params.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_OOB |
                UCC_TEAM_PARAM_FIELD_ID;
  params.ep = rank;
  params.ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG;
  params.oob = {exchange, nothing_to_do, nothing_to_do, &all_gather_, ranks, rank};
  // The context has no other team, so the ranks needn't negotiate one.
  params.id = 1;
  constexpr std::string_view kAction = "form a team";
  OPCHAIN_RETURN_IF_FAILED(
      library_.check(api().team_create_post(&context_, 1, &params, &team_), kAction));
  OPCHAIN_RETURN_IF_FAILED(wait(0, kAction, [&] { return api().team_create_test(team_); }));
  at_rest_ = true;
  return {};
}

Status Team::run(Call& call) {
  ucc_coll_args_t args = call.args;
  attach(call.source, args.src);
  attach(call.destination, args.dst);
  ucc_coll_req_h request = nullptr;
  OPCHAIN_RETURN_IF_FAILED(
      library_.check(api().collective_init(&args, &request, team_), "set up a collective"));
  at_rest_ = false;
  constexpr std::string_view kAction = "finish a collective";
  OPCHAIN_RETURN_IF_FAILED(library_.check(api().collective_post(request), kAction));
  OPCHAIN_RETURN_IF_FAILED(wait(call.bytes, kAction, [&] { return ucc_collective_test(request); }));
  OPCHAIN_RETURN_IF_FAILED(library_.check(api().collective_finalize(request), kAction));
  at_rest_ = true;
  return {};
}

}  // namespace opchain::daemon::ucc
