// The dialling end of a bulk connection, which follows the protocol only as far as the input says.
#pragma once

#include "core/system/shared_file.h"
#include "proto/bulk/pipe.h"
#include "tests/fuzz/choices.h"
#include "tests/fuzz/targets.h"

namespace google::protobuf {
class Message;
}

namespace opchain::fuzz {

class UnrulyEnd {
 public:
  // Greets, perhaps wrongly, and perhaps with a file that isn't fit for rings.
  UnrulyEnd(Descriptor socket, Choices& choices);

  // Perhaps damaged, cut short or behind a wrong length.
  void send(google::protobuf::Message& message);
  void send(std::string_view bytes) { unsent_ += bytes; }
  // A file to lend from, or one that is unfit for that.
  void pass_file();
  // Changes a count or a flag of the rings, sends noise, or hangs up.
  void misbehave();

  // Writes what it can. Returns what has come.
  std::string exchange();

 private:
  Choices& choices_;
  Mapping rings_;
  std::unique_ptr<wire::Pipe> pipe_;
  std::string unsent_;
};

// The three parts of the bulk target.
Reached fuzz_requests(Choices& choices);
Reached fuzz_replies(Choices& choices);
Reached fuzz_frames(Choices& choices);

}  // namespace opchain::fuzz
