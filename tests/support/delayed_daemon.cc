// opchaind with a device that ends every op late, from another thread, as a GPU would.
#include "daemon/devices/cpu/cpu_device.h"
#include "daemon/run.h"
#include "tests/support/delayed_device.h"

int main(int argc, char** argv) {
  return opchain::daemon::run(argc, argv, [](const opchain::daemon::DeviceOptions& options) {
    return opchain::testing::make_delayed_device(opchain::daemon::make_cpu_device(options), 1);
  });
}
