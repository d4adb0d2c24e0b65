// 256 MiB up, down and from worker to worker, through the public client.
#include "bench/launch.h"
#include "bench/payload.h"

namespace opchain::bench {

Samples transfers(const std::string& channel, bool on_gpu, const std::string& credentials) {
  const Cluster cluster = launch_on(channel, 2, credentials);
  // Each worker lists the same GPUs, so these two share the first.
  const std::vector<Device> devices = on_gpu ? cluster.gpus() : cluster.devices();
  const Device& first = devices.at(0);
  const Device& second = devices.at(devices.size() / 2);
  const Payload payload;
  Tensor x, moved;
  Samples samples;

  const auto drop = [&] {
    x = moved = {};
    cluster.sync();
  };
  samples["C++ up"] = time_transfer(drop, [&] {
    x = asarray(payload.words(), first);
    cluster.sync();
  });
  read_payload(x.fetch_view().get().data.get());

  // What moves is a new result each time, so no copy or mapping of it can be left from before.
  const Tensor negated = -x;
  const auto compute = [&] {
    drop();
    x = -negated;
    cluster.sync();
  };
  samples["C++ down"] =
      time_transfer(compute, [&] { read_payload(x.fetch_view().get().data.get()); });

  payload.clear();
  samples["C++ into a buffer"] = time_transfer(compute, [&] { x.fetch(payload.words()).get(); });
  read_payload(payload.data());

  samples["C++ across"] = time_transfer(compute, [&] {
    moved = x.to_device(second);
    cluster.sync();
  });
  read_payload(moved.fetch_view().get().data.get());
  return samples;
}

}  // namespace opchain::bench
