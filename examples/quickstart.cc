// The example of the README.
#include <opchain/opchain.h>

#include <iostream>

namespace oc = opchain;

int main() {
  oc::Cluster cluster = oc::launch(2);  // or oc::connect({"node1:7470", "node2:7470"})
  oc::Device a = cluster.devices()[0], b = cluster.devices()[1];

  oc::Tensor x = oc::asarray(std::vector<float>{1, 2, 3, 4}, {2, 2}, a);
  oc::Tensor y = oc::sqrt(oc::matmul(x, x) + 1.0f).to_device(b);  // returns at once
  for (float value : y.fetch<float>().get()) std::cout << value << '\n';

  cluster.sync();  // throws oc::Error for a failure that nobody has seen
}
