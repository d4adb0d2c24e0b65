// The conversions of group.proto.
#include "proto/convert.h"

namespace opchain::wire {

void encode(const Part& part, v1::Part& out) {
  out.set_group(part.group);
  out.set_rank(part.rank);
  out.set_ranks(part.ranks);
  out.set_root(part.root);
  out.set_reduction(static_cast<v1::Part::Reduction>(part.reduction));
  out.set_tag(part.tag);
  out.mutable_counts()->Add(part.counts.begin(), part.counts.end());
}

Status decode(const v1::Part& part, Part& out) {
  out.group = part.group();
  out.rank = part.rank();
  out.ranks = part.ranks();
  out.root = part.root();
  out.tag = part.tag();
  if (!v1::Part::Reduction_IsValid(part.reduction())) {
    return invalid("there is no reduction {}", static_cast<int>(part.reduction()));
  }
  out.reduction = static_cast<Reduction>(part.reduction());
  out.counts.assign(part.counts().begin(), part.counts().end());
  return {};
}

void encode(const GroupPlan& plan, v1::GroupPlan& out) {
  out.set_id(plan.id);
  out.set_secret(plan.secret);
  out.set_rank(plan.rank);
  for (const GroupPlan::Member& member : plan.members) {
    v1::GroupPlan::Member& added = *out.add_members();
    added.set_worker(member.worker);
    added.set_address(member.address);
    added.set_local(member.bulk.local);
    added.set_bulk(member.bulk.address);
  }
  out.set_timeout_us(plan.timeout.count());
  out.set_engine(plan.engine);
}

GroupPlan decode(const v1::GroupPlan& plan) {
  GroupPlan out{plan.id(),    plan.secret(), plan.rank(), {}, timeout_of(plan.timeout_us()),
                plan.engine()};
  for (const v1::GroupPlan::Member& member : plan.members()) {
    out.members.push_back({member.worker(), member.address(), {member.local(), member.bulk()}});
  }
  return out;
}

}  // namespace opchain::wire
