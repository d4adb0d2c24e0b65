// Bulk connections. The first choice is of the side under test: the worker that is asked, whoever
// asks it, or the ranks of a group. This file has the second.
#include <poll.h>

#include "core/limits.h"
#include "proto/bulk/conversation.h"
#include "proto/convert.h"
#include "tests/fuzz/simulated_loop.h"
#include "tests/fuzz/unruly_end.h"

namespace opchain::fuzz {
namespace {

constexpr int kMaxSteps = 24;
constexpr std::size_t kMaxTensorBytes = 512 * kKiB;
constexpr std::chrono::seconds kPatience{10};

// As a client and a peer take a tensor. A worker's own way of asking would fall back on dialling.
wire::Async<Status> get(wire::Conversation& conversation, Reached& reached) {
  v1::BulkRequest request;
  request.set_kind(v1::BulkRequest::GET);
  v1::BulkReply reply;
  Status status = co_await conversation.ask(request, reply);
  if (!status.ok() || reply.has_error()) co_return status;
  const Result<TensorSpec> spec = wire::decode(reply.spec());
  if (!spec.ok()) co_return spec.status();
  wire::Incoming incoming(conversation);
  if (status = incoming.open(reply, spec->bytes()); !status.ok()) co_return status;

  const std::size_t bytes = std::min(spec->bytes(), kMaxTensorBytes);
  const auto tensor = std::make_unique_for_overwrite<std::byte[]>(bytes);
  status = co_await incoming.read({tensor.get(), bytes});
  if (status.ok()) status = co_await incoming.close();
  if (status.ok()) reached.insert(reply.has_loan() ? "borrowed" : "received");
  co_return status;
}

wire::Detached keep_asking(SimulatedLoop& loop, Descriptor socket, Reached& reached, bool& ended) {
  co_await loop.ready(socket.get(), POLLIN, kPatience);
  if (auto pipe = wire::accept_pipe(std::move(socket), Channel::kTcp); pipe.ok()) {
    wire::Conversation conversation(loop, std::move(*pipe));
    conversation.patience = kPatience;
    // A ring whose count has jumped holds thousands of empty replies.
    Status status;
    for (int asked = 0; status.ok() && asked < kMaxSteps; ++asked) {
      status = co_await get(conversation, reached);
    }
  }
  ended = true;
}

void reply(UnrulyEnd& source, Choices& choices) {
  v1::BulkReply reply;
  const TensorSpec spec = choices.spec();
  wire::encode(spec, *reply.mutable_spec());
  if (choices.one_in(8)) reply.set_pending(true);
  if (choices.one_in(8)) wire::encode(invalid("refused"), *reply.mutable_error());
  if (choices.flip()) {
    v1::BulkReply::Loan& loan = *reply.mutable_loan();
    loan.set_slot(choices.around(0, 1));
    loan.set_offset(choices.flip() ? choices.edge() : 0);
    loan.set_kept(choices.flip());
    loan.set_fresh(!choices.one_in(3));
    if (loan.fresh() != choices.one_in(16)) source.pass_file();
  }
  const bool has_data = !reply.pending() && !reply.has_error() && !reply.has_loan();
  source.send(reply);
  if (has_data && validate(spec).ok()) {
    source.send(std::string(std::min(spec.bytes(), kMaxTensorBytes), '\1'));
  }
}

Reached run(std::string_view input) {
  Choices choices(input);
  return choices.pick({fuzz_requests, fuzz_replies, fuzz_frames, fuzz_frames})(choices);
}

}  // namespace

Reached fuzz_replies(Choices& choices) {
  SimulatedLoop loop;
  auto [near, far] = socket_pair();
  UnrulyEnd source(std::move(near), choices);
  Reached reached;
  bool ended = false;
  keep_asking(loop, std::move(far), reached, ended);
  for (int steps = 0; steps < kMaxSteps && !ended && !choices.exhausted(); ++steps) {
    choices.one_in(5) ? source.misbehave() : reply(source, choices);
    do source.exchange();
    while (loop.step());
  }
  const Time horizon = loop.now() + (2 * kPatience);
  while (!ended && (loop.step() || loop.skip_to_timer(horizon))) {
  }
  check_invariant(ended, "a silent source is given up");
  return reached;
}

const Target kBulk{run, [] { return noisy_seeds(200, 200); }};

}  // namespace opchain::fuzz
