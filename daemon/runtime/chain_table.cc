#include "daemon/runtime/chain_table.h"

#include "daemon/runtime/turns.h"

namespace opchain::daemon {

ChainTable::~ChainTable() { chains_.clear_and_dispose(std::default_delete<Chain>()); }

Chain* ChainTable::find(Id id) {
  if (id == 0) return nullptr;
  if (latest_ != nullptr && latest_->tail == id) return latest_;
  const auto found = open_.find(id);
  return found == open_.end() ? nullptr : found->second;
}

void ChainTable::set_tail(Chain& chain, Id id) {
  if (&chain != latest_) {
    if (chain.tail != 0) open_.erase(chain.tail);
    if (id != 0 && latest_ != nullptr) open_.emplace(latest_->tail, latest_);
    if (id != 0) latest_ = &chain;
  } else if (id == 0) {
    latest_ = nullptr;
  }
  chain.tail = id;
}

Chain& ChainTable::create(const OpRequest& request, Time now) {
  Chain& chain = *new Chain;
  chains_.push_back(chain);
  chain.created = now;
  if (request.in_chain == 0) {
    chain.name = request.out_chain;
  } else if (objects_.undefined(request.in_chain)) {
    chain.awaited = request.in_chain;
    fragments_.emplace(chain.awaited, &chain);
  } else {
    chain.stop(failure(ErrorCode::kFreed, "chain id {} has been used or freed", request.in_chain));
  }
  return chain;
}

void ChainTable::append(Chain* chain, Op& op, const OpRequest& request, Time now) {
  if (chain == nullptr) chain = &create(request, now);
  op.chain = chain;
  chain->queue.push_back(op);
  chain->credit_bytes += op.credit_bytes;
  chain->scope = request.scope;
  if (request.timeout.count() > 0) set_deadline(*chain, now + request.timeout);
  if (chain->queue.size() == 1) chain->wake_first();

  const bool open = request.out_chain != 0 && objects_.define_chain(request.out_chain);
  if (awaits(request.out_chain)) {
    absorb(*chain, *fragments_.extract(request.out_chain).mapped());
  } else {
    set_tail(*chain, open ? request.out_chain : 0);
  }
}

void ChainTable::absorb(Chain& chain, Chain& fragment) {
  for (Op& op : fragment.queue) op.chain = &chain;
  chain.queue.splice(chain.queue.end(), fragment.queue);
  chain.credit_bytes += fragment.credit_bytes;
  set_deadline(chain, fragment.deadline);
  const Id tail = fragment.tail;
  set_tail(fragment, 0);
  set_tail(chain, tail);
  destroy_if_done(fragment);
}

void ChainTable::set_deadline(Chain& chain, Time deadline) {
  if (deadline >= chain.deadline) return;
  chain.deadline = deadline;
  chain.deadline_timer.set(loop_, deadline, [this, &chain] {
    stop(chain, failure(ErrorCode::kDeadlineExceeded, "the deadline passed"));
  });
}

void ChainTable::remove(Op& op) {
  Chain& chain = *op.chain;
  chain.credit_bytes -= op.credit_bytes;
  if (op.posted) {
    chain.posted.erase(chain.posted.iterator_to(op));
    if (op.type->is_transfer) --chain.transfers;
    chain.exchanges -= op.exchanges;
    chain.collective_weight -= op.weight;
    if (!chain.queue.empty() && chain.queue.front().wait == Wait::kTransfers) chain.wake_first();
  } else {
    chain.queue.pop_front();
    chain.wake_first();
  }
  destroy_if_done(chain);
}

bool ChainTable::close(Id id) {
  Chain* const chain = find(id);
  if (chain == nullptr) return false;
  set_tail(*chain, 0);
  destroy_if_done(*chain);
  return true;
}

void ChainTable::destroy_if_done(Chain& chain) {
  if (chain.tail != 0 || !chain.idle()) return;
  std::erase_if(leftovers_, [](const Leftover& leftover) { return leftover.stream->drained(); });
  for (std::unique_ptr<Stream>& stream : chain.streams) {
    if (stream != nullptr && !stream->drained())
      leftovers_.push_back({chain.scope, std::move(stream)});
  }
  chains_.erase_and_dispose(chains_.iterator_to(chain), std::default_delete<Chain>());
}

void ChainTable::stop(Chain& chain, const Status& cause) {
  if (chain.is_fragment()) fragments_.erase(std::exchange(chain.awaited, 0));
  chain.stop(cause);
  for (Op& op : chain.queue) forgo_messages(op);
}

void ChainTable::expire_fragments(Time time) {
  for (auto entry = fragments_.begin(); entry != fragments_.end();) {
    Chain& chain = *(entry++)->second;
    if (chain.created < time) {
      stop(chain, failure(ErrorCode::kUnknown, "no op defined chain id {} in time", chain.awaited));
    }
  }
}

}  // namespace opchain::daemon
