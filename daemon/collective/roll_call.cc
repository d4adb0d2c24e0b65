#include "daemon/collective/roll_call.h"

#include <fmt/format.h>

#include "daemon/collective/member.h"

namespace opchain::daemon {
namespace {

// What a table's entry takes, roughly.
constexpr std::size_t kEntryBytes = 128;

}  // namespace

Status RollCall::begin_turn(std::uint64_t sequence) {
  if (begun_.contains(sequence) || Mailbox::owns({sequence})) {
    return invalid("turn {} of its group has been taken", sequence);
  }
  begun_.insert(sequence);
  open_[sequence] = 0;
  return {};
}

void RollCall::end_turn(Key next, const Status& why, bool tell) {
  open_.erase(next.sequence);
  for (auto roll = rolls_.lower_bound({next.sequence});
       roll != rolls_.end() && roll->first.sequence == next.sequence;) {
    roll = erase(roll);
  }
  for (auto ending = endings_.lower_bound({next.sequence, 0});
       ending != endings_.end() && ending->first.first == next.sequence;) {
    ending = endings_.erase(ending);
    early_bytes_ -= kEntryBytes;
  }
  if (!tell) return;
  member_.mesh().send_to_all(frame_for(Frame::Type::kEnd, next),
                             {why.ok() ? "" : encode_error(why)});
}

RollCall::Rolls::iterator RollCall::roll_for(Key key) {
  const auto [roll, is_new] = rolls_.try_emplace(key);
  if (is_new) {
    roll->second.calls.resize(member_.ranks());
    early_bytes_ += roll->second.bytes = kEntryBytes + (member_.ranks() * sizeof(std::string));
  }
  return roll;
}

RollCall::Rolls::iterator RollCall::erase(Rolls::iterator roll) {
  early_bytes_ -= roll->second.bytes;
  return rolls_.erase(roll);
}

std::unique_ptr<Meeting> RollCall::start(Contribution contribution, Waiter& waiter) {
  Matcher& matcher = *this;
  auto meeting = std::make_unique<Meeting>(member_, matcher, std::move(contribution), waiter);
  const Contribution& own = meeting->own;
  Roll& roll = roll_for(own.key)->second;
  roll.meeting = meeting.get();
  std::string& call = roll.calls[member_.rank()] = signature_of(own.call);
  roll.signature_bytes = call.size();
  ++roll.present;

  Engine& engine = member_.engine_for(own.call);
  if (&engine == &member_.builtin() && BuiltinEngine::is_small(own.call)) {
    BuiltinEngine::pack(own.inputs, call);
  } else if (member_.health().ok()) {
    meeting->prepare(engine);
  }
  Frame frame = frame_for(Frame::Type::kCall, own.key);
  if (own.last) frame.flags = Frame::kLast;
  member_.mesh().send_to_all(frame, {call});
  review(roll);
  return meeting;
}

void RollCall::decline(Key key, const Status& error) {
  open_[key.sequence] = key.step + 1;
  if (const auto roll = rolls_.find(key); roll != rolls_.end()) erase(roll);
  if (error.ok()) return;
  member_.mesh().send_to_all(frame_for(Frame::Type::kFail, key), {encode_error(error)});
}

void RollCall::dismiss(Meeting& meeting) { decline(meeting.own.key, *meeting.outcome()); }

void RollCall::take(std::uint32_t from, const Frame& frame, std::string_view body) {
  const Key key = frame.key();
  const auto open = open_.find(key.sequence);
  if (open == open_.end() && begun_.contains(key.sequence)) return;
  if (frame.type == Frame::Type::kEnd) {
    return note_ending(from, key, body.empty() ? Status() : decode_error(body));
  }
  if ((frame.flags & Frame::kLast) != 0) note_ending(from, {key.sequence, key.step + 1}, {});
  if (open != open_.end() && key.step < open->second) return;

  Roll& roll = roll_for(key)->second;
  if (frame.type == Frame::Type::kFail) {
    if (roll.failure.ok()) roll.failure = decode_error(body);
  } else if (roll.calls[from].empty() && !body.empty()) {
    roll.calls[from] = body;
    ++roll.present;
  }
  roll.bytes += body.size();
  early_bytes_ += body.size();
  review(roll);
}

void RollCall::note_ending(std::uint32_t rank, Key key, const Status& why) {
  if (endings_.try_emplace({key.sequence, rank}, Ending{key.step, why}).second) {
    early_bytes_ += kEntryBytes;
  }
  const auto open = open_.find(key.sequence);
  if (open == open_.end() || open->second < key.step) return;
  if (const auto roll = rolls_.find({key.sequence, open->second}); roll != rolls_.end()) {
    review(roll->second);
  }
}

void RollCall::review_all() {
  for (auto roll = rolls_.begin(); roll != rolls_.end();) review((roll++)->second);
}

// The roll may be gone afterwards.
void RollCall::review(Roll& roll) {
  if (roll.meeting == nullptr) return;
  Meeting& meeting = *roll.meeting;
  if (const Status status = obstacle(roll); !status.ok()) return meeting.end(status);
  if (roll.present < member_.ranks() || meeting.agreed()) return;

  const std::string_view signature(roll.calls[member_.rank()].data(), roll.signature_bytes);
  absl::InlinedVector<std::string_view, 8> packed;
  for (const std::string_view call : roll.calls) {
    if (!call.starts_with(signature)) return meeting.end(disagreement(roll, packed.size()));
    packed.push_back(call.substr(signature.size()));
  }
  meeting.agree();
  const Agreement& call = meeting.own.call;
  if (&member_.engine_for(call) == &member_.builtin() && BuiltinEngine::is_small(call)) {
    meeting.end(member_.builtin().combine(call, packed, meeting.own.outputs));
  }
}

// A rank's own word comes first, as what followed from it says less.
Status RollCall::obstacle(const Roll& roll) const {
  OPCHAIN_RETURN_IF_FAILED(roll.failure);
  const Key key = roll.meeting->own.key;
  for (auto each = endings_.lower_bound({key.sequence, 0});
       each != endings_.end() && each->first.first == key.sequence; ++each) {
    const Ending& ending = each->second;
    if (ending.step > key.step) continue;
    OPCHAIN_RETURN_IF_FAILED(ending.why);
    return invalid("{} has no such call: its op ended after {} collective{}",
                   member_.name(each->first.second), ending.step, ending.step == 1 ? "" : "s");
  }
  OPCHAIN_RETURN_IF_FAILED(member_.health());
  for (const std::uint32_t rank : member_.departed()) {
    if (roll.calls[rank].empty()) return member_.departure(rank);
  }
  return {};
}

Status RollCall::disagreement(const Roll& roll, std::uint32_t rank) const {
  const auto shown = [&](std::uint32_t each) {
    std::string_view bytes = roll.calls[each];
    const std::optional<Agreement> call = read_signature(bytes, member_.ranks());
    return fmt::format("{} calls {}", member_.name(each),
                       call ? to_string(*call) : "something else");
  };
  return invalid("the ranks disagree: {}, and {}", shown(std::min(rank, member_.rank())),
                 shown(std::max(rank, member_.rank())));
}

std::vector<std::uint32_t> RollCall::absent(const Meeting& meeting) const {
  const Roll& roll = rolls_.at(meeting.own.key);
  std::vector<std::uint32_t> ranks;
  for (std::uint32_t rank = 0; rank < member_.ranks(); ++rank) {
    if (roll.calls[rank].empty()) ranks.push_back(rank);
  }
  return ranks;
}

std::string RollCall::awaited_by(const Meeting& meeting) const {
  std::vector<std::string> names;
  for (const std::uint32_t rank : absent(meeting)) names.push_back(member_.name(rank));
  return fmt::format("{} did not join", fmt::join(names, " and "));
}

}  // namespace opchain::daemon
