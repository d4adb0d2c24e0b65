// One rank's links to the others of its group, and the polling that moves their frames.
#pragma once

#include "daemon/collective/rank_link.h"
#include "proto/bulk/reactor.h"

namespace opchain::daemon {

// The loop's own thread polls, because a small collective takes less time than a hand-off. It does
// so only while the rank is busy, yields when nothing moves, and soon sleeps. An idle rank looks at
// its links four times within the liveness limit, and a link that is silent for that long is lost.
class Mesh final : public std::enable_shared_from_this<Mesh>, private RankLink::Handler {
 public:
  class Listener : public RankLink::Handler {
   public:
    virtual void lose(std::uint32_t rank, const Status& cause) = 0;
    // Whether it waits for frames.
    virtual bool busy() const = 0;
    // Does a bounded amount of what the frames have made possible. Returns whether there was any.
    virtual bool work() = 0;

   protected:
    ~Listener() = default;
  };

  Mesh(Loop& loop, wire::Reactor& reactor, std::uint32_t ranks, Ref<Account> account,
       Duration liveness, Listener& listener);

  void attach(std::uint32_t rank, std::unique_ptr<wire::Pipe> pipe);
  // Null for this rank, and for one that hasn't been attached.
  RankLink* link(std::uint32_t rank) const { return ends_[rank].link.get(); }
  void send(std::uint32_t rank, const Frame& frame,
            std::initializer_list<std::string_view> parts = {});
  void send_to_all(const Frame& frame, std::initializer_list<std::string_view> parts = {});
  // Finds out now which peers have died, and reads what the others have said.
  void probe();
  // The same if it has been idle for a while, so that a rank that comes late knows who has given
  // up.
  void catch_up();
  // There may be something to do.
  void stir();

  // The listener is gone. Closing a socket can lose what is still in it, so each peer is asked to
  // do that. `gone` is called when all have, or are lost, and may destroy the mesh.
  void leave(std::function<void()> gone);
  // After leave(): waits no longer.
  void hang_up();

 private:
  struct End {
    std::unique_ptr<RankLink> link;
    int silent_ticks = 0;
    bool has_left = false;
    // The poll() events that the reactor is waiting for.
    short watched = 0;
  };

  template <class Action>
  void for_each_open(Action action);
  void pump();
  bool move_frames();
  bool is_busy();
  void sleep();
  void tick();
  void close(std::uint32_t rank, const Status& cause);
  void end_if_over();

  HeldBytes place(std::uint32_t from, const Frame& frame) override;
  void take_data(std::uint32_t from, const Frame& frame, Parcel parcel) override;
  void take(std::uint32_t from, const Frame& frame, std::string_view body) override;

  Loop& loop_;
  wire::Reactor& reactor_;
  const Ref<Account> account_;
  const Duration liveness_;
  Listener* listener_;
  std::function<void()> gone_;
  std::vector<End> ends_;
  // Set while a pump is posted or running.
  std::shared_ptr<Mesh> pumping_;
  // Since when nothing has moved.
  std::optional<Time> stalled_;
  Time idle_since_;
  Timer ticker_;
};

}  // namespace opchain::daemon
