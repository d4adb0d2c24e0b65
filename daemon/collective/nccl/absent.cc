// In place of the NCCL engine, where the build found no CUDA Toolkit or no nccl.h.
#include "daemon/collective/engine.h"

namespace opchain::daemon {

// NOLINTBEGIN(performance-unnecessary-value-param): the real one keeps them.
Result<std::unique_ptr<Engine>> make_nccl_engine(EngineHost /*host*/, Device& /*device*/,
                                                 const Exposure& /*exposure*/,
                                                 std::shared_ptr<void> /*lease*/) {
  return invalid("this build of opchaind has no NCCL");
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace opchain::daemon
