// One rank of a group: how it joins, what it knows of the others, and how it fails.
#pragma once

#include "daemon/collective/builtin_engine.h"
#include "daemon/collective/mailbox.h"
#include "daemon/collective/roll_call.h"

namespace opchain::daemon {

class Fabric;

class Member final : public Group, private Mesh::Listener {
 public:
  struct Record {
    Collective kind;
    std::string_view engine;
    std::size_t bytes;
    Duration waiting;
    Duration running;
    bool failed;
  };

  Member(Fabric& fabric, GroupPlan plan, Ref<Account> account, Device& device);
  ~Member() override;

  const GroupPlan& plan() const override { return plan_; }
  std::uint32_t rank() const override { return plan_.rank; }
  std::uint32_t ranks() const override { return plan_.members.size(); }
  void join(Waiter& waiter) override;
  const std::optional<Status>& joined() const override { return joined_; }
  std::vector<std::uint32_t> unjoined() const override;
  std::string report() const override;
  bool takes_device_memory(const Agreement& call) override {
    return engine_for(call).takes_device_memory();
  }
  bool passes_through(const Agreement& call) override;
  std::unique_ptr<Exchange> start(Contribution contribution, Waiter& waiter) override;
  void decline(const Contribution& contribution, const Status& error) override;
  void abandon(const Status& why) override;
  Status begin_turn(std::uint64_t sequence) override { return roll_call_.begin_turn(sequence); }
  void end_turn(Key next, const Status& why, bool tell) override {
    roll_call_.end_turn(next, why, tell);
  }

  // For the fabric.
  bool awaits_link(std::uint32_t rank) const { return !joined_ && mesh_->link(rank) == nullptr; }
  void attach(std::uint32_t rank, std::unique_ptr<wire::Pipe> pipe);
  // Ends the group on every rank. `culprit` is a rank.
  void fail(ErrorCode code, std::uint32_t culprit, std::string_view why);

  // For its meetings.
  Loop& loop() const;
  Mesh& mesh() const { return *mesh_; }
  BuiltinEngine& builtin() { return *builtin_; }
  Engine& engine_for(const Agreement& call) {
    return chosen_ != nullptr && chosen_->serves(call) ? *chosen_ : *builtin_;
  }
  const std::string& worker(std::uint32_t rank) const { return plan_.members[rank].worker; }
  // "rank 1 (worker w2)".
  std::string name(std::uint32_t rank) const;
  // Why the group has failed, if it has.
  const Status& health() const { return health_; }
  // Whether it is about to, which then gives every meeting its outcome.
  bool is_failing() const { return verdict_timer_.pending(); }
  // The ranks that have left in good order, and the failure of what still needed one.
  const std::vector<std::uint32_t>& departed() const { return departed_; }
  Status departure(std::uint32_t rank) const;
  // The same on every rank, so that a program hears of each failure once.
  std::uint64_t failure_id(Key key) const;
  void note_begun() { ++meetings_; }
  void note_ended(const Record& record);

 private:
  static constexpr std::uint32_t kSilent = UINT32_MAX;

  void greet_if_linked();
  void take_hello(std::uint32_t from, std::uint64_t host);
  void start_engine();
  void drop_engine(const Status& why);
  void take_decline(std::uint32_t from);
  void conclude_join(const Status& status);
  void give_up(const Status& error);
  void review_all();

  HeldBytes place(std::uint32_t from, const Frame& frame) override;
  void take_data(std::uint32_t from, const Frame& frame, Parcel parcel) override;
  void take(std::uint32_t from, const Frame& frame, std::string_view body) override;
  void lose(std::uint32_t rank, const Status& cause) override;
  bool busy() const override { return meetings_ > 0 || join_timer_.pending(); }
  bool work() override { return builtin_ && builtin_->work(); }

  Fabric& fabric_;
  const GroupPlan plan_;
  Device& device_;
  std::shared_ptr<Mesh> mesh_;

  WaiterList joiners_;
  Timer join_timer_;
  // By rank: what it has said in its hello, or kSilent.
  std::vector<std::uint32_t> hosts_;
  // For an engine that isn't there yet.
  std::vector<std::pair<std::uint32_t, std::string>> engine_mail_;
  std::optional<Status> joined_;

  std::optional<BuiltinEngine> builtin_;
  std::unique_ptr<Engine> chosen_;
  bool declined_ = false;
  Timer verdict_timer_;
  RollCall roll_call_{*this};
  Mailbox mailbox_{*this};
  std::size_t meetings_ = 0;
  Status health_;
  std::vector<std::uint32_t> departed_;

  std::vector<Record> records_;
  std::size_t recorded_ = 0;
};

}  // namespace opchain::daemon
