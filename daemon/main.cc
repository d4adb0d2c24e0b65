// opchaind: the worker.
#include "daemon/devices/cpu/cpu_device.h"
#include "daemon/run.h"

int main(int argc, char** argv) {
  return opchain::daemon::run(argc, argv, opchain::daemon::make_cpu_device);
}
