// Byte accounting: a device's limit, each session's quota within it, and the buffers that count.
#pragma once

#include <boost/intrusive/list.hpp>
#include <functional>
#include <map>
#include <memory>

#include "core/limits.h"
#include "core/loop.h"
#include "daemon/devices/device.h"
#include "daemon/runtime/counted.h"

namespace opchain::daemon {

class Storage;
class Memory;

// The most bytes for each token's name, on each device.
using Quotas = std::map<std::string, std::size_t>;

// What the accounts of one token have together.
struct Allowance : Counted<Allowance> {
  // A quota may be lowered past what is in use.
  bool admits(std::size_t bytes) const { return used_bytes + bytes <= quota_bytes; }

  std::string owner;
  std::size_t quota_bytes = SIZE_MAX;
  std::size_t used_bytes = 0;
};

// One session's share of a device. It lasts as long as its buffers, which may be published.
class Account : public Counted<Account>, public boost::intrusive::list_base_hook<> {
 public:
  Account(Memory& memory, std::unique_ptr<Heap> heap, std::size_t quota_bytes,
          const std::string& owner);
  ~Account();

  std::size_t used_bytes() const { return used_bytes_; }

  bool within_quota(std::size_t bytes) const { return bytes <= quota_bytes_ - used_bytes_; }
  // Whether `bytes` would fit if everything else were freed.
  bool could_ever_fit(std::size_t bytes) const {
    return bytes <= std::min(quota_bytes_, allowance_->quota_bytes);
  }
  // Null if a quota, the device's limit or the system has no room.
  Ref<Storage> try_allocate(std::size_t bytes, const Stream* user = nullptr);
  // Why try_allocate() fails: the bound that it meets, and then the same as an error.
  struct Bound {
    enum Kind : std::uint8_t { kDevice, kSession, kToken } kind;
    // Such as "on the device".
    std::string where;
    std::size_t used_bytes;
    std::size_t limit_bytes;
  };
  Bound bound(std::size_t bytes) const;
  Status shortage(std::size_t bytes) const;
  std::size_t quota_bytes() const { return quota_bytes_; }
  const Allowance& allowance() const { return *allowance_; }

  // Where a process that may see this session's memory finds `bytes`, which lie in `storage`.
  // Nothing if they must be copied for it, as another session's always must. The heap learns from
  // that.
  std::optional<SharedRegion> locate(const Storage& storage, std::span<const std::byte> bytes);
  // Whether a copy of it could be located, where it can't itself.
  bool is_misplaced(const Storage& storage) const;

 private:
  friend Storage;
  friend Memory;

  void release(std::byte* data, std::size_t bytes, bool reusable);

  Memory& memory_;
  std::unique_ptr<Heap> heap_;
  std::size_t quota_bytes_;
  Ref<Allowance> allowance_;
  std::size_t used_bytes_ = 0;
  std::size_t pooled_bytes_ = 0;
};

class Storage : public Counted<Storage> {
 public:
  Storage(Ref<Account> account, std::byte* data, std::size_t bytes)
      : account_(std::move(account)), data_(data), bytes_(bytes) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() { account_->release(data_, bytes_, reusable_); }

  const Account& account() const { return *account_; }
  std::byte* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }

  // Another process may go on reading it for ever, so its pages are neither reused nor discarded.
  // They go when the heap and that process's mapping both have.
  void give_away() { reusable_ = false; }

  // The references of clients' downloads. Each has an export that holds this too while the bytes
  // matter, and may itself last a moment longer, which mustn't cost the next op a copy.
  std::uint32_t downloads = 0;

 private:
  Ref<Account> account_;
  std::byte* data_;
  std::size_t bytes_;
  bool reusable_ = true;
};

// A device's ledger. Pooled pages count against the limit too, and are the first to go.
class Memory {
 public:
  // `on_release` is called whenever bytes come back.
  Memory(Loop& loop, const Limits& limits, std::size_t limit_bytes,
         std::function<void()> on_release);

  std::size_t limit_bytes() const { return limit_bytes_; }
  std::size_t used_bytes() const { return used_bytes_; }
  std::size_t peak_bytes() const { return peak_bytes_; }
  std::size_t pooled_bytes() const { return pooled_bytes_; }

  // A name that is left out has no quota.
  void set_quotas(const Quotas& quotas);
  const std::map<std::string, Ref<Allowance>>& allowances() const { return allowances_; }

 private:
  friend Account;

  const Ref<Allowance>& allowance_of(const std::string& owner);

  // After each use of the account's heap.
  void review_pool(Account& account);
  bool count_pool(Account& account);
  // Trims `last` only if the other heaps don't have enough.
  void trim(std::size_t keep_bytes, Account* last);
  void watch_for_idleness();

  Loop& loop_;
  const Limits& limits_;
  std::size_t limit_bytes_;
  std::function<void()> on_release_;
  std::size_t used_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
  std::size_t pooled_bytes_ = 0;
  boost::intrusive::list<Account> accounts_;
  std::map<std::string, Ref<Allowance>> allowances_;
  Timer idle_timer_;
  bool pool_in_use_ = false;
};

}  // namespace opchain::daemon
