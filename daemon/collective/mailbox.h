// Matches a group's sends with its recvs. A send is an offer, which waits at the receiver. Its data
// goes with it if it is small, and otherwise moves once a recv has room for it.
#pragma once

#include <map>

#include "daemon/collective/claims.h"
#include "daemon/collective/frame.h"
#include "daemon/collective/meeting.h"

namespace opchain::daemon {

class Mailbox final : private Matcher {
 public:
  explicit Mailbox(Member& member) : member_(member) {}

  // A message's key is its sender's own, and never that of a collective. Its step is Turn::call.
  static bool owns(Key key) { return key.sequence >> 63 != 0; }

  // As Group's.
  std::unique_ptr<Meeting> start(Contribution contribution, Waiter& waiter);
  void decline_send(const Contribution& send, const Status& error);
  void decline_recv(const Contribution& recv, const Status& error);

  // A kOffer, kCall or kFail.
  void take(std::uint32_t from, const Frame& frame, std::string_view body);
  // As RollCall's.
  void review_all();
  std::size_t early_bytes() const { return early_bytes_; }

 private:
  struct Letter {
    std::uint32_t source;
    Frame frame;
    // A signature and perhaps the data, or for a kFail the error.
    std::string body;
  };
  // By tag, in order of arrival.
  using Letters = std::multimap<std::int64_t, Letter>;
  // A recv, and once it has been matched, its letter; or a send, and its own kOffer.
  struct Open {
    Meeting* meeting;
    Letter letter;
  };

  void dismiss(Meeting& meeting) override;
  std::vector<std::uint32_t> absent(const Meeting& meeting) const override;
  std::string awaited_by(const Meeting& meeting) const override;
  void placed(Meeting& recv) override;

  Key next_key(const Contribution& own);
  Frame frame_of(Frame::Type type, Key key, const Contribution& own) const;
  void offer(Meeting& send);
  void look_for_letter(Meeting& recv);
  void deliver(Letter letter);
  Letter remove(Letters::iterator letter);
  void refuse(const Letter& letter, const Status& why);
  void withdraw(std::uint32_t from, const Frame& frame, std::string_view body);
  void match(Meeting& recv, Letter letter);
  Status obstacle(const Meeting& meeting) const;

  Member& member_;
  std::uint64_t keys_made_ = 0;
  Letters letters_;
  std::multimap<std::int64_t, Meeting*> unmatched_;
  std::map<Key, Open> open_;
  Claims claims_;
  std::size_t early_bytes_ = 0;
};

}  // namespace opchain::daemon
