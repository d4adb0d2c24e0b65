#include "daemon/collective/member.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "core/text.h"
#include "daemon/collective/fabric.h"
#include "opchain/v1/group.pb.h"

namespace opchain::daemon {

Member::Member(Fabric& fabric, GroupPlan plan, Ref<Account> account, Device& device)
    : fabric_(fabric), plan_(std::move(plan)), device_(device), hosts_(ranks(), kSilent) {
  Mesh::Listener& listener = *this;
  mesh_ = std::make_shared<Mesh>(loop(), fabric.setting().reactor, ranks(), std::move(account),
                                 fabric.setting().liveness, listener);
}

Member::~Member() {
  chosen_ = nullptr;
  fabric_.retire(plan_, std::move(mesh_));
}

Loop& Member::loop() const { return fabric_.setting().loop; }

std::string Member::name(std::uint32_t rank) const {
  return fmt::format("rank {} (worker {})", rank, worker(rank));
}

std::uint64_t Member::failure_id(Key key) const {
  return ((plan_.id + (key.sequence * 0x9e3779b97f4a7c15) + key.step) * 2) | 1;
}

// Each rank dials those before it. When it has all its links, it says which host it is on.
void Member::join(Waiter& waiter) {
  if (joined_) return;
  if (!waiter.is_linked()) joiners_.push_back(waiter);
  if (join_timer_.pending()) return;
  // A rank that can't be dialled is best named by the one that tried, which needs this long.
  const std::chrono::milliseconds patience = 3 * fabric_.setting().liveness;
  join_timer_.set(loop(), loop().now() + patience, [this, patience] {
    const std::vector<std::uint32_t> absent = unjoined();
    const std::uint32_t late = absent.empty() ? rank() : absent.front();
    fail(ErrorCode::kDeadlineExceeded, late,
         fmt::format("{} did not join within {}", name(late), format_duration(patience)));
  });
  for (std::uint32_t other = 0; other < rank(); ++other) fabric_.dial(plan_, other);
  mesh_->stir();
  greet_if_linked();
}

std::vector<std::uint32_t> Member::unjoined() const {
  std::vector<std::uint32_t> unlinked;
  std::vector<std::uint32_t> silent;
  for (std::uint32_t other = 0; other < ranks(); ++other) {
    if (other == rank()) continue;
    if (mesh_->link(other) == nullptr) unlinked.push_back(other);
    if (hosts_[other] == kSilent) silent.push_back(other);
  }
  return unlinked.empty() ? silent : unlinked;
}

void Member::attach(std::uint32_t rank, std::unique_ptr<wire::Pipe> pipe) {
  mesh_->attach(rank, std::move(pipe));
  greet_if_linked();
}

void Member::greet_if_linked() {
  std::uint32_t host = rank();
  for (std::uint32_t other = 0; other < ranks(); ++other) {
    if (other == rank()) continue;
    if (mesh_->link(other) == nullptr) return;
    if (mesh_->link(other)->channel() == Channel::kShm) host = std::min(host, other);
  }
  if (!join_timer_.pending() || hosts_[rank()] != kSilent) return;
  mesh_->send_to_all({.type = Frame::Type::kHello, .value = host});
  take_hello(rank(), host);
}

void Member::take_hello(std::uint32_t from, std::uint64_t host) {
  if (hosts_[from] != kSilent || joined_) return;
  hosts_[from] = static_cast<std::uint32_t>(host % ranks());
  if (std::ranges::contains(hosts_, kSilent)) return;
  builtin_.emplace(*mesh_, Topology(rank(), hosts_));
  plan_.engine == builtin_->name() || declined_ ? conclude_join({}) : start_engine();
}

void Member::start_engine() {
  const auto tell = [this](std::uint32_t to, std::string_view message) {
    mesh_->send(to, {.type = Frame::Type::kEngine}, {message});
  };
  // The likeliest cause is a rank that has died, which the links are about to tell by name.
  const auto broke = [this](const Status& why) {
    const std::chrono::milliseconds delay(plan_.engine == "auto" && !joined_ ? 0 : 100);
    verdict_timer_.set(loop(), loop().now() + delay, [this, why] {
      mesh_->probe();
      drop_engine(why);
    });
  };
  Result<std::unique_ptr<Engine>> engine = fabric_.make_engine(
      plan_.engine, {loop(), rank(), ranks(), tell, [this] { conclude_join({}); }, broke}, device_);
  if (!engine.ok()) return drop_engine(engine.status());
  chosen_ = std::move(*engine);
  for (const auto& [from, message] : std::exchange(engine_mail_, {})) chosen_->hear(from, message);
}

void Member::drop_engine(const Status& why) {
  if (plan_.engine != "auto" || (joined_ && !declined_)) {
    return fail(why.code(), rank(), fmt::format("on {}, {}", name(rank()), why.message()));
  }
  spdlog::info("a group does without NCCL: {}", why.message());
  if (joined_) return;
  mesh_->send_to_all({.type = Frame::Type::kDecline});
  take_decline(rank());
}

void Member::take_decline(std::uint32_t from) {
  if (plan_.engine != "auto" || declined_) return;
  if (joined_) return fail(ErrorCode::kFailed, from, "NCCL broke on " + name(from));
  declined_ = true;
  chosen_ = nullptr;
  if (builtin_) conclude_join({});
}

void Member::conclude_join(const Status& status) {
  if (joined_) return;
  joined_ = status;
  join_timer_.cancel();
  wake_all(joiners_);
}

void Member::fail(ErrorCode code, std::uint32_t culprit, std::string_view why) {
  give_up(Status(ErrorDetails{code, fmt::format("the group has failed: {}", why), "",
                              worker(culprit), failure_id({})}));
}

void Member::abandon(const Status& why) {
  ErrorDetails details = why.details();
  details.message = fmt::format("the group has failed, as {} broke off a function: {}",
                                name(rank()), why.message());
  give_up(Status(std::move(details)));
}

void Member::give_up(const Status& error) {
  if (!health_.ok()) return;
  health_ = error;
  mesh_->send_to_all({.type = Frame::Type::kBroken}, {encode_error(error)});
  conclude_join(error);
  review_all();
}

void Member::review_all() {
  roll_call_.review_all();
  mailbox_.review_all();
}

void Member::lose(std::uint32_t rank, const Status& cause) {
  fail(ErrorCode::kWorkerLost, rank, fmt::format("{} is lost: {}", name(rank), cause.message()));
}

Status Member::departure(std::uint32_t rank) const {
  return Status(
      ErrorDetails{ErrorCode::kWorkerLost, name(rank) + " has left the group", "", worker(rank)});
}

// A flow then leaves the output alone, unless it has bools to check.
bool Member::passes_through(const Agreement& call) {
  return call.kind == Collective::kBroadcast && &engine_for(call) == &builtin() &&
         !BuiltinEngine::is_small(call) && call.wholes[0].dtype != DType::kBool;
}

std::unique_ptr<Exchange> Member::start(Contribution contribution, Waiter& waiter) {
  mesh_->catch_up();
  return is_message(contribution.call.kind) ? mailbox_.start(std::move(contribution), waiter)
                                            : roll_call_.start(std::move(contribution), waiter);
}

void Member::decline(const Contribution& contribution, const Status& error) {
  if (contribution.call.kind == Collective::kSend) mailbox_.decline_send(contribution, error);
  if (contribution.call.kind == Collective::kRecv) mailbox_.decline_recv(contribution, error);
  if (!is_message(contribution.call.kind)) roll_call_.decline(contribution.key, error);
}

HeldBytes Member::place(std::uint32_t from, const Frame& frame) {
  return builtin_ ? builtin_->place(from, frame) : HeldBytes();
}

void Member::take_data(std::uint32_t from, const Frame& frame, Parcel parcel) {
  if (builtin_) builtin_->take_data(from, frame, std::move(parcel));
}

void Member::take(std::uint32_t from, const Frame& frame, std::string_view body) {
  if (!health_.ok()) return;
  switch (frame.type) {
    case Frame::Type::kHello:
      return take_hello(from, frame.value);
    case Frame::Type::kGoodbye:
      departed_.push_back(from);
      if (!joined_) fail(ErrorCode::kWorkerLost, from, departure(from).message());
      return review_all();
    case Frame::Type::kBroken:
      return give_up(decode_error(body));
    case Frame::Type::kEngine:
      if (chosen_ != nullptr) return chosen_->hear(from, body);
      if (!joined_ && engine_mail_.size() < 4 * ranks()) engine_mail_.emplace_back(from, body);
      return;
    case Frame::Type::kDecline:
      return take_decline(from);
    case Frame::Type::kAck:
      if (builtin_) builtin_->take_ack(frame);
      return;
    case Frame::Type::kCall:
    case Frame::Type::kFail:
    case Frame::Type::kEnd:
    case Frame::Type::kOffer:
      break;
    default:
      return;
  }
  Mailbox::owns(frame.key()) ? mailbox_.take(from, frame, body)
                             : roll_call_.take(from, frame, body);
  if (roll_call_.early_bytes() + mailbox_.early_bytes() > Limits::kMaxEarlyBytes) {
    fail(ErrorCode::kLimitExceeded, rank(),
         fmt::format("{} is behind the others by over {} of calls", name(rank()),
                     format_bytes(Limits::kMaxEarlyBytes)));
  }
}

void Member::note_ended(const Record& record) {
  --meetings_;
  if (records_.size() < Limits::kMaxCollectiveRecords) records_.push_back(record);
  records_[recorded_++ % Limits::kMaxCollectiveRecords] = record;
}

std::string Member::report() const {
  v1::GroupReport report;
  for (std::uint32_t other = 0; other < ranks(); ++other) {
    const RankLink* const link = mesh_->link(other);
    report.add_channels(link == nullptr ? "" : to_string(link->channel()));
  }
  for (std::size_t n = recorded_ - records_.size(); n < recorded_; ++n) {
    const Record& record = records_[n % Limits::kMaxCollectiveRecords];
    v1::GroupReport::Record& added = *report.add_records();
    added.set_name(std::string(to_string(record.kind)));
    added.set_engine(std::string(record.engine));
    added.set_bytes(record.bytes);
    added.set_waiting_ns(std::chrono::nanoseconds(record.waiting).count());
    added.set_running_ns(std::chrono::nanoseconds(record.running).count());
    added.set_failed(record.failed);
  }
  return report.SerializeAsString();
}

}  // namespace opchain::daemon
