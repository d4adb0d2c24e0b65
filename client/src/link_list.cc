#include "client/src/link_list.h"

#include "client/src/link.h"

namespace opchain::detail {

void LinkList::add(const std::shared_ptr<Link>& link) {
  const std::lock_guard lock(mutex_);
  std::erase_if(links_, [](const std::weak_ptr<Link>& known) { return known.expired(); });
  links_.push_back(link);
}

LinkList::Attendance::Attendance(LinkList& list) {
  const std::lock_guard lock(list.mutex_);
  for (const std::weak_ptr<Link>& known : list.links_) {
    std::shared_ptr<Link> link = known.lock();
    if (link == nullptr) continue;
    std::shared_ptr<wire::MessageRing> ring = link->attend();
    if (list.links_.size() > 1) link->hurry();
    if (ring != nullptr) attended_.emplace_back(std::move(link), std::move(ring));
  }
}

LinkList::Attendance::~Attendance() {
  for (const auto& [link, ring] : attended_) link->leave();
}

bool LinkList::Attendance::poll() {
  bool any = false;
  for (const auto& [link, ring] : attended_) {
    if (!ring->readable()) continue;
    link->read_ring(*ring);
    any = true;
  }
  return any;
}

}  // namespace opchain::detail
