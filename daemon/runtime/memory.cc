#include "daemon/runtime/memory.h"

#include <malloc.h>

#include <algorithm>

#include "core/text.h"

namespace opchain::daemon {
namespace {

std::string exact(std::size_t bytes) {
  return bytes < kKiB ? format_bytes(bytes) : fmt::format("{} ({} B)", format_bytes(bytes), bytes);
}

}  // namespace

Account::Account(Memory& memory, std::unique_ptr<Heap> heap, std::size_t quota_bytes,
                 const std::string& owner)
    : memory_(memory),
      heap_(std::move(heap)),
      quota_bytes_(std::min(quota_bytes, memory.limit_bytes_)),
      allowance_(memory.allowance_of(owner)) {
  memory_.accounts_.push_back(*this);
}

Account::~Account() {
  // Another process's mapping would keep them.
  heap_->trim(0);
  memory_.pooled_bytes_ -= pooled_bytes_;
  memory_.accounts_.erase(memory_.accounts_.iterator_to(*this));
}

Ref<Storage> Account::try_allocate(std::size_t bytes, const Stream* user) {
  if (!within_quota(bytes) || !allowance_->admits(bytes) ||
      bytes > memory_.limit_bytes_ - memory_.used_bytes_)
    return nullptr;
  std::byte* data = heap_->allocate_for(user, bytes);
  if (data == nullptr && memory_.pooled_bytes_ > 0) {
    memory_.trim(0, nullptr);
    data = heap_->allocate_for(user, bytes);
  }
  if (data == nullptr) return nullptr;
  used_bytes_ += bytes;
  allowance_->used_bytes += bytes;
  memory_.used_bytes_ += bytes;
  memory_.peak_bytes_ = std::max(memory_.peak_bytes_, memory_.used_bytes_);
  memory_.review_pool(*this);
  return new Storage(this, data, bytes);
}

std::optional<SharedRegion> Account::locate(const Storage& storage,
                                            std::span<const std::byte> bytes) {
  if (&storage.account() != this) return std::nullopt;
  const std::optional<SharedRegion> region = heap_->locate(bytes.data());
  if (!region) heap_->note_copied(storage.bytes(), bytes.size());
  return region;
}

bool Account::is_misplaced(const Storage& storage) const {
  return &storage.account() == this && heap_->would_share(storage.bytes()) &&
         !heap_->locate(storage.data());
}

void Account::release(std::byte* data, std::size_t bytes, bool reusable) {
  if (reusable) heap_->release(data, bytes);
  used_bytes_ -= bytes;
  allowance_->used_bytes -= bytes;
  memory_.used_bytes_ -= bytes;
  memory_.review_pool(*this);
  memory_.on_release_();
}

Account::Bound Account::bound(std::size_t bytes) const {
  const std::size_t limit = memory_.limit_bytes_;
  if (!allowance_->admits(bytes) && allowance_->quota_bytes < limit) {
    return {Bound::kToken, "in the quota of the token " + quote(allowance_->owner),
            allowance_->used_bytes, allowance_->quota_bytes};
  }
  if (!within_quota(bytes) && quota_bytes_ < limit) {
    return {Bound::kSession, "in the session's quota", used_bytes_, quota_bytes_};
  }
  return {Bound::kDevice, bytes > limit - memory_.used_bytes_ ? "on the device" : "in the system",
          memory_.used_bytes_, limit};
}

Status Account::shortage(std::size_t bytes) const {
  const Bound met = bound(bytes);
  return failure(ErrorCode::kOutOfMemory, "out of memory {}: wanted {}, used {}, limit {}",
                 met.where, exact(bytes), exact(met.used_bytes), exact(met.limit_bytes));
}

Memory::Memory(Loop& loop, const Limits& limits, std::size_t limit_bytes,
               std::function<void()> on_release)
    : loop_(loop), limits_(limits), limit_bytes_(limit_bytes), on_release_(std::move(on_release)) {}

const Ref<Allowance>& Memory::allowance_of(const std::string& owner) {
  Ref<Allowance>& allowance = allowances_[owner];
  if (allowance == nullptr) {
    allowance = new Allowance;
    allowance->owner = owner;
  }
  return allowance;
}

void Memory::set_quotas(const Quotas& quotas) {
  std::erase_if(allowances_, [](const auto& entry) { return entry.second->use_count() == 1; });
  for (const auto& [owner, allowance] : allowances_) allowance->quota_bytes = SIZE_MAX;
  for (const auto& [owner, bytes] : quotas) allowance_of(owner)->quota_bytes = bytes;
  on_release_();
}

bool Memory::count_pool(Account& account) {
  const std::size_t before = std::exchange(account.pooled_bytes_, account.heap_->pooled_bytes());
  pooled_bytes_ = pooled_bytes_ - before + account.pooled_bytes_;
  return before != account.pooled_bytes_;
}

void Memory::review_pool(Account& account) {
  if (count_pool(account)) {
    pool_in_use_ = true;
    if (!idle_timer_.pending()) watch_for_idleness();
  }
  const std::size_t room = std::min(limits_.pool_bytes, limit_bytes_ - used_bytes_);
  if (pooled_bytes_ > room) trim(room, &account);
}

void Memory::trim(std::size_t keep_bytes, Account* last) {
  const auto shrink = [&](Account& account) {
    if (pooled_bytes_ <= keep_bytes) return;
    const std::size_t excess = std::min(account.pooled_bytes_, pooled_bytes_ - keep_bytes);
    account.heap_->trim(account.pooled_bytes_ - excess);
    count_pool(account);
  };
  for (Account& account : accounts_) {
    if (&account != last) shrink(account);
  }
  if (last != nullptr) shrink(*last);
}

void Memory::watch_for_idleness() {
  pool_in_use_ = false;
  idle_timer_.set(loop_, loop_.now() + limits_.pool_idle, [this] {
    if (pool_in_use_) {
      watch_for_idleness();
    } else {
      trim(0, nullptr);
      // The records of the objects that had the memory.
      ::malloc_trim(0);
    }
  });
}

}  // namespace opchain::daemon
