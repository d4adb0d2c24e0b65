// In place of the UCC engine, where the build found no UCC.
#include "daemon/collective/engine.h"

namespace opchain::daemon {

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one keeps it.
Result<std::unique_ptr<Engine>> make_ucc_engine(EngineHost /*host*/) {
  return invalid("this build of opchaind has no UCC");
}

}  // namespace opchain::daemon
