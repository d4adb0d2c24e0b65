#include "daemon/collective/mailbox.h"

#include <cstring>

#include "daemon/collective/member.h"

namespace opchain::daemon {
namespace {

constexpr std::size_t kLetterBytes = 128;
// Past so many open messages, data stays with its sender until it is wanted.
constexpr std::size_t kMaxEagerMessages = 64;

bool takes_from(const Contribution& recv, std::uint32_t source) {
  return recv.call.root == Part::kAnyRank || std::cmp_equal(recv.call.root, source);
}

}  // namespace

Key Mailbox::next_key(const Contribution& own) {
  return {(std::uint64_t{1} << 63) | (std::uint64_t{member_.rank()} << 52) | ++keys_made_,
          own.lockstep_call};
}

Frame Mailbox::frame_of(Frame::Type type, Key key, const Contribution& own) const {
  Frame frame = frame_for(type, key, own.tag);
  frame.extra = own.scope;
  return frame;
}

std::unique_ptr<Meeting> Mailbox::start(Contribution contribution, Waiter& waiter) {
  // A recv takes its send's key when it is matched. Until then this one names its failure.
  contribution.key = next_key(contribution);
  Matcher& matcher = *this;
  auto meeting = std::make_unique<Meeting>(member_, matcher, std::move(contribution), waiter);
  meeting->own.call.kind == Collective::kSend ? offer(*meeting) : look_for_letter(*meeting);
  if (const Status status = obstacle(*meeting); !status.ok()) meeting->end(status);
  return meeting;
}

void Mailbox::offer(Meeting& send) {
  const Contribution& own = send.own;
  const auto target = static_cast<std::uint32_t>(own.call.root);
  Frame frame = frame_of(Frame::Type::kOffer, own.key, own);
  std::string body = signature_of(own.call);
  if (BuiltinEngine::is_small(own.call) && open_.size() < kMaxEagerMessages) {
    frame.flags |= Frame::kWithData;
    BuiltinEngine::pack(own.inputs, body);
  } else {
    send.prepare(member_.builtin());
  }
  open_.emplace(own.key, Open{&send, {target, frame, {}}});
  member_.mesh().send(target, frame, {body});
}

void Mailbox::decline_send(const Contribution& send, const Status& error) {
  Frame frame = frame_of(Frame::Type::kFail, next_key(send), send);
  frame.flags |= Frame::kUnoffered;
  member_.mesh().send(send.call.root, frame, {encode_error(error)});
}

// The recv's scope has been stopped. If the send is in it too, both are to be as if they had never
// been, and otherwise only the recv.
void Mailbox::decline_recv(const Contribution& recv, const Status& error) {
  if (recv.scope == 0) return;
  for (auto [each, end] = letters_.equal_range(recv.tag); each != end;) {
    const auto letter = each++;
    if (letter->second.frame.extra != recv.scope || !takes_from(recv, letter->second.source))
      continue;
    refuse(remove(letter), error);
    if (!recv.repeats) return;
  }
  const Key key = owns(recv.key) ? recv.key : next_key(recv);
  claims_.add({recv.scope, 0, recv.tag, recv.call.root}, recv.repeats ? Claims::kAll : 1,
              key.sequence, error);
}

Mailbox::Letter Mailbox::remove(Letters::iterator letter) {
  early_bytes_ -= kLetterBytes + letter->second.body.size();
  return std::move(letters_.extract(letter).mapped());
}

void Mailbox::refuse(const Letter& letter, const Status& why) {
  if (letter.frame.type != Frame::Type::kOffer) return;
  member_.mesh().send(letter.source, frame_for(Frame::Type::kFail, letter.frame.key()),
                      {encode_error(why)});
}

void Mailbox::look_for_letter(Meeting& recv) {
  const auto [first, end] = letters_.equal_range(recv.own.tag);
  const auto found = std::find_if(
      first, end, [&](const auto& each) { return takes_from(recv.own, each.second.source); });
  if (found == end) {
    unmatched_.emplace(recv.own.tag, &recv);
    return;
  }
  match(recv, remove(found));
}

void Mailbox::deliver(Letter letter) {
  const auto tag = static_cast<std::int64_t>(letter.frame.value);
  const auto source = static_cast<std::int32_t>(letter.source);
  const auto [first, end] = unmatched_.equal_range(tag);
  const auto found = std::find_if(
      first, end, [&](const auto& each) { return takes_from(each.second->own, letter.source); });

  const std::uint64_t before = found == end ? UINT64_MAX : found->second->own.key.sequence;
  std::optional<Status> claimed = claims_.redeem({0, letter.frame.step, tag, source}, before);
  if (!claimed) claimed = claims_.redeem({letter.frame.extra, 0, tag, source}, before);
  if (claimed) return refuse(letter, *claimed);
  if (found != end) return match(*unmatched_.extract(found).mapped(), std::move(letter));
  early_bytes_ += kLetterBytes + letter.body.size();
  letters_.emplace(tag, std::move(letter));
}

void Mailbox::match(Meeting& recv, Letter letter) {
  if (letter.frame.type == Frame::Type::kFail) return recv.end(decode_error(letter.body));
  std::string_view body = letter.body;
  const std::optional<Agreement> sent = read_signature(body, member_.ranks());
  const std::uint32_t source = letter.source;
  const Key key = letter.frame.key();
  letter.body.erase(0, letter.body.size() - body.size());
  if (!sent || sent->wholes.size() != 1 ||
      !open_.emplace(key, Open{&recv, std::move(letter)}).second) {
    return recv.end(wire::broken(member_.name(source) + " made a bad offer"));
  }
  Agreement& call = recv.own.call;
  recv.own.key = key;
  call.root = static_cast<std::int32_t>(source);
  if (!call.wholes.empty() && call.wholes != sent->wholes) {
    return recv.end(invalid("{} sent {}", member_.name(source), to_string(sent->wholes[0])));
  }
  call.wholes = sent->wholes;
  recv.own.outputs[0].storage == nullptr ? recv.make_offer({call.wholes[0], source}) : placed(recv);
}

void Mailbox::placed(Meeting& recv) {
  const Contribution& own = recv.own;
  const Letter& letter = open_.at(own.key).letter;
  if (const std::int64_t source = letter.source; own.outputs.size() > 1) {
    std::memcpy(own.outputs[1].data, &source, sizeof source);
  }
  const bool has_data = (letter.frame.flags & Frame::kWithData) != 0;
  if (!has_data) recv.prepare(member_.builtin());
  member_.mesh().send(letter.source, frame_for(Frame::Type::kCall, own.key));
  recv.agree();
  if (!has_data) return;
  absl::InlinedVector<std::string_view, 8> packed(member_.ranks());
  packed[letter.source] = letter.body;
  recv.end(member_.builtin().combine(own.call, packed, own.outputs));
}

void Mailbox::take(std::uint32_t from, const Frame& frame, std::string_view body) {
  if (frame.type == Frame::Type::kOffer || (frame.flags & Frame::kUnoffered) != 0) {
    return deliver({from, frame, std::string(body)});
  }
  const auto found = open_.find(frame.key());
  if (found == open_.end() || found->second.letter.source != from) {
    if (frame.type == Frame::Type::kFail) withdraw(from, frame, body);
    return;
  }
  Meeting& meeting = *found->second.meeting;
  if (frame.type == Frame::Type::kFail) return meeting.end(decode_error(body));
  if (meeting.own.call.kind != Collective::kSend || meeting.agreed()) return;
  const bool has_arrived = (found->second.letter.frame.flags & Frame::kWithData) != 0;
  meeting.agree();
  if (has_arrived) meeting.end({});
}

// The send's failure takes its offer's place in the order.
void Mailbox::withdraw(std::uint32_t from, const Frame& frame, std::string_view body) {
  const auto [first, end] = letters_.equal_range(static_cast<std::int64_t>(frame.value));
  for (auto each = first; each != end; ++each) {
    Letter& letter = each->second;
    if (letter.source != from || letter.frame.key() != frame.key()) continue;
    early_bytes_ += body.size() - letter.body.size();
    letter = {from, frame, std::string(body)};
    return;
  }
}

void Mailbox::dismiss(Meeting& meeting) {
  const Contribution& own = meeting.own;
  if (const auto found = open_.find(own.key);
      found != open_.end() && found->second.meeting == &meeting) {
    if (const Status& outcome = *meeting.outcome(); !outcome.ok()) {
      member_.mesh().send(found->second.letter.source, frame_of(Frame::Type::kFail, own.key, own),
                          {encode_error(outcome)});
    }
    open_.erase(found);
    return;
  }
  const auto [first, end] = unmatched_.equal_range(own.tag);
  const auto found =
      std::find_if(first, end, [&](const auto& each) { return each.second == &meeting; });
  if (found == end) return;
  unmatched_.erase(found);
  if (meeting.given_up()) return decline_recv(own, *meeting.outcome());
  // It has timed out. The other rank's side of this call is late, and mustn't feed the next call.
  if (own.lockstep_call == 0) return;
  claims_.add({0, own.lockstep_call, own.tag, own.call.root}, 1, own.key.sequence,
              *meeting.outcome());
}

Status Mailbox::obstacle(const Meeting& meeting) const {
  OPCHAIN_RETURN_IF_FAILED(member_.health());
  const std::vector<std::uint32_t>& departed = member_.departed();
  if (meeting.agreed() || meeting.offer()) return {};
  if (const std::int32_t other = meeting.own.call.root; other != Part::kAnyRank) {
    return std::ranges::contains(departed, other) ? member_.departure(other) : Status();
  }
  if (departed.size() + 1 < member_.ranks()) return {};
  return departed.empty() ? invalid("the group has no other rank")
                          : member_.departure(departed.back());
}

void Mailbox::review_all() {
  std::vector<Meeting*> meetings;
  meetings.reserve(open_.size() + unmatched_.size());
  for (const auto& [key, open] : open_) meetings.push_back(open.meeting);
  for (const auto& [tag, meeting] : unmatched_) meetings.push_back(meeting);
  for (Meeting* const meeting : meetings) {
    if (const Status status = obstacle(*meeting); !status.ok()) meeting->end(status);
  }
}

std::vector<std::uint32_t> Mailbox::absent(const Meeting& meeting) const {
  const std::int32_t other = meeting.own.call.root;
  if (other != Part::kAnyRank) return {static_cast<std::uint32_t>(other)};
  std::vector<std::uint32_t> ranks;
  for (std::uint32_t rank = 0; rank < member_.ranks(); ++rank) {
    if (rank != member_.rank() && !std::ranges::contains(member_.departed(), rank)) {
      ranks.push_back(rank);
    }
  }
  return ranks;
}

std::string Mailbox::awaited_by(const Meeting& meeting) const {
  const Contribution& own = meeting.own;
  if (own.call.root == Part::kAnyRank) return fmt::format("no rank sent tag {}", own.tag);
  return fmt::format("{} did not {} tag {}", member_.name(own.call.root),
                     own.call.kind == Collective::kSend ? "receive" : "send", own.tag);
}

}  // namespace opchain::daemon
