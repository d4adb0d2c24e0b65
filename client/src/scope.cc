#include <opchain/scope.h>

#include <algorithm>

#include "client/src/chain_owner.h"
#include "client/src/link.h"

namespace opchain {

using detail::ChainOwner;

Scope::Scope() : owner_(std::make_shared<ChainOwner>(true, std::nullopt)) {}

Scope::Scope(std::chrono::duration<double> timeout) {
  // Within the clock's range.
  constexpr std::chrono::duration<double> kLongest = std::chrono::years(30);
  const auto bounded = std::chrono::duration_cast<Duration>(std::clamp(timeout, {}, kLongest));
  owner_ = std::make_shared<ChainOwner>(true, std::chrono::steady_clock::now() + bounded);
}

void Scope::cancel() const { owner_->cancel(); }

void Scope::sync() const {
  const std::vector<std::shared_ptr<detail::Link>> links = owner_->links();
  std::vector<Future<void>> barriers;
  barriers.reserve(links.size());
  for (const auto& link : links) barriers.push_back(detail::sync(*link, owner_->scope()));
  for (const Future<void>& barrier : barriers) barrier.wait();
  for (const auto& link : links) link->transfers().wait(owner_->scope());
  for (const auto& link : links) link->context()->saves.wait(owner_->scope());
  for (const auto& link : links) link->context()->failures.take(owner_->scope()).throw_if_failed();
  // A worker that was lost took the scope's ops with it.
  for (const Future<void>& barrier : barriers) barrier.get();
}

Scope::Entered::Entered(ChainOwner& owner) : outer_(ChainOwner::enter(&owner)) {}

Scope::Entered::~Entered() { ChainOwner::enter(outer_); }

}  // namespace opchain
