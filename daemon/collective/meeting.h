// One collective, send or recv on one rank, from its start to its outcome.
#pragma once

#include "daemon/collective/engine.h"

namespace opchain::daemon {

class Meeting;
class Member;

// Finds a meeting the other ranks' side of it.
class Matcher {
 public:
  // The meeting has an outcome. If that is a failure, whoever expects this rank must hear of it.
  virtual void dismiss(Meeting& meeting) = 0;
  // As Exchange's.
  virtual std::vector<std::uint32_t> absent(const Meeting& meeting) const = 0;
  // The same in words, for the deadline's message.
  virtual std::string awaited_by(const Meeting& meeting) const = 0;
  // A recv has been given its output.
  virtual void placed(Meeting& /*meeting*/) {}

 protected:
  ~Matcher() = default;
};

class Meeting final : public Exchange {
 public:
  Meeting(Member& member, Matcher& matcher, Contribution own, Waiter& waiter);

  bool agreed() const override { return agreed_.has_value(); }
  const std::optional<Status>& outcome() const override { return outcome_; }
  // An error without an id becomes this call's.
  void fail(const Status& error) override;
  const std::optional<Offer>& offer() const override { return offer_; }
  void receive_into(HeldBytes output) override;
  Progress progress() const override;
  std::vector<std::uint32_t> absent() const override { return matcher_.absent(*this); }

  // Whether its outcome came from its op, as against from the group or its timeout.
  bool given_up() const { return given_up_; }
  void make_offer(Offer offer);
  // Before any other rank can have agreed, as its pieces may come at once.
  void prepare(Engine& engine);
  // Starts what has been prepared. Without that, end() must follow.
  void agree();
  void end(const Status& status);

  Contribution own;

 private:
  Status as_own(const Status& cause) const;

  Member& member_;
  Matcher& matcher_;
  Waiter& waiter_;
  const Time started_;
  std::optional<Time> agreed_;
  std::optional<Time> ended_;
  std::optional<Status> outcome_;
  std::optional<Offer> offer_;
  bool given_up_ = false;
  const Engine* engine_;
  std::unique_ptr<Run> run_;
  Timer deadline_;
};

}  // namespace opchain::daemon
