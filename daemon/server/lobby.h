// Where the connections of a bulk or metrics port wait until they have shown a ticket or a token.
#pragma once

#include <fcntl.h>
#include <sys/socket.h>

#include <list>

#include "core/loop.h"
#include "core/system/descriptor.h"

namespace opchain::daemon {

// This belongs to the loop's thread.
class Lobby {
 public:
  Lobby(Loop& loop, std::size_t seats, Duration patience)
      : loop_(loop), seats_(seats), patience_(patience) {}

  // While it lasts, the connection is cut if patience runs out or it is the oldest of too many.
  // Turning the newest away instead would let a few idle ones lock everyone out.
  class Seat {
   public:
    Seat(Lobby& lobby, const Descriptor& socket)
        : taken_(lobby.taken_), socket_(::fcntl(socket.get(), F_DUPFD_CLOEXEC, 0)) {
      if (!socket_) ::shutdown(socket.get(), SHUT_RDWR);
      if (taken_.size() == lobby.seats_) taken_.front()->cut();
      taken_.push_back(this);
      deadline_.set(lobby.loop_, lobby.loop_.now() + lobby.patience_, [this] { cut(); });
    }
    ~Seat() { taken_.remove(this); }

    // A request may have been read all the same, but no answer would get through.
    bool was_cut() const { return was_cut_; }

   private:
    void cut() {
      was_cut_ = true;
      ::shutdown(socket_.get(), SHUT_RDWR);
      taken_.remove(this);
    }

    std::list<Seat*>& taken_;
    // A copy, as the reactor may close its own at any time.
    const Descriptor socket_;
    Timer deadline_;
    bool was_cut_ = false;
  };

 private:
  Loop& loop_;
  const std::size_t seats_;
  const Duration patience_;
  // Oldest first.
  std::list<Seat*> taken_;
};

}  // namespace opchain::daemon
