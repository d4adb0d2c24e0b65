#include "daemon/collective/ucc/quarantine.h"

#include <algorithm>

namespace opchain::daemon::ucc {
namespace {

using namespace std::chrono_literals;

// Only a timer owns it, and the loop asks: another thread couldn't tell that the loop had gone.
class Quarantine : public std::enable_shared_from_this<Quarantine> {
 public:
  Quarantine(Loop& loop, Buffers buffers, std::function<bool()> safe)
      : loop_(loop), buffers_(std::move(buffers)), safe_(std::move(safe)) {}
  Quarantine(const Quarantine&) = delete;
  Quarantine& operator=(const Quarantine&) = delete;
  ~Quarantine() {
    for (HeldBytes& buffer : buffers_) buffer.storage.detach();
  }

  void review_after(Duration delay) {
    loop_.call_at(loop_.now() + delay, [self = shared_from_this(), delay] {
      if (self->safe_()) {
        self->release();
      } else {
        self->review_after(std::min<Duration>(2 * delay, 1s));
      }
    });
  }

 private:
  // The loop runs on for a moment after the worker has gone, whose ledger unlinks its accounts.
  void release() {
    for (HeldBytes& buffer : buffers_) {
      if (buffer.storage && buffer.storage->account().is_linked()) buffer.storage.reset();
    }
  }

  Loop& loop_;
  Buffers buffers_;
  std::function<bool()> safe_;
};

}  // namespace

void quarantine(Loop& loop, Buffers buffers, std::function<bool()> safe) {
  if (buffers.empty()) return;
  std::make_shared<Quarantine>(loop, std::move(buffers), std::move(safe))->review_after(1ms);
}

}  // namespace opchain::daemon::ucc
