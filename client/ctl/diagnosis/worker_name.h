// What to call a worker. Names needn't differ, and many workers are called "0.0.0.0:7470".
#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace opchain::ctl {

struct WorkerName {
  // For people: the name, with the address if that is needed.
  std::string label() const { return is_shared ? name + " at " + address : name; }

  std::string name;
  // As the tool was given it.
  std::string address;
  bool is_shared = false;
};

// Sets `who.is_shared` in each.
template <class Worker>
void mark_shared_names(std::vector<Worker>& workers) {
  for (Worker& worker : workers) {
    const auto is_namesake = [&](const Worker& each) { return each.who.name == worker.who.name; };
    worker.who.is_shared = std::ranges::count_if(workers, is_namesake) > 1;
  }
}

}  // namespace opchain::ctl
