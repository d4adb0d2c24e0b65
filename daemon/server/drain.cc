#include "daemon/server/drain.h"

#include <spdlog/spdlog.h>

#include "core/text.h"
#include "daemon/server/endpoint.h"

namespace opchain::daemon {

void Drain::begin(std::optional<std::chrono::milliseconds> time_left) {
  active_ = true;
  deadline_.reset();
  timer_.cancel();
  if (time_left) {
    deadline_ = frontend_.loop.now() + *time_left;
    timer_.set(frontend_.loop, *deadline_, [this] {
      const Status reason = frontend_.worker.error(
          ErrorCode::kDraining, "closed the session at the deadline of an operator's drain");
      for (const auto& [number, session] : frontend_.worker.sessions()) session->close(reason);
    });
  }
  spdlog::info("draining, with {} sessions that may stay {}", frontend_.endpoints.size(),
               time_left ? "for " + format_duration(*time_left) : "until they close");
  announce();
}

void Drain::undo() {
  if (!std::exchange(active_, false)) return;
  deadline_.reset();
  timer_.cancel();
  spdlog::info("taking sessions again");
  announce();
}

void Drain::describe(v1::DrainState& state) const {
  state.Clear();
  state.set_draining(active_);
  if (!deadline_) return;
  const Duration left = std::max(*deadline_ - frontend_.loop.now(), Duration());
  state.set_left_ms(left / std::chrono::milliseconds(1));
}

void Drain::announce() {
  v1::DrainState state;
  describe(state);
  for (const auto& [key, endpoint] : frontend_.endpoints) endpoint->tell(state);
  frontend_.tell_health_watchers();
}

}  // namespace opchain::daemon
