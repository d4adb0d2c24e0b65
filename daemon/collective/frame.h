// What two ranks of a group say to each other. Numbers are little-endian.
#pragma once

#include <bit>

#include "daemon/runtime/groups.h"

namespace opchain::daemon {

static_assert(std::endian::native == std::endian::little);

// A frame's first bytes. A new type can be added, since one that isn't known is skipped.
struct Frame {
  enum class Type : std::uint8_t {
    kPulse,    // A sign of life.
    kHello,    // `value` is the lowest rank that the sender shares memory with.
    kGoodbye,  // The last frame. Whoever gets it closes the pipe.
    kBroken,   // The group has failed, with the error in the body.
    kEngine,   // For Engine::hear().

    kCall,  // The sender has joined: its signature, and then its inputs if they are small.
    kFail,  // It has given up, or never will join, with the error in the body.
    kEnd,  // It has no collective from this key on under its sequence number. It may give an error.
    kOffer,  // A send, as kCall. The receiver accepts with an empty kCall.

    kData,  // Piece `value`, unless it is lent.
    kAck,   // The receiver is done with that piece.

    kDecline,  // The sender can't use the engine that "auto" tries, so no rank is to.
  };
  enum Flag : std::uint8_t {
    kLast = 1,       // A kCall that is a kEnd of the next step too.
    kWithData = 2,   // A kOffer whose input follows.
    kUnoffered = 4,  // A kFail in place of a kOffer.
    kLent = 8,       // A kData whose bytes are at `extra` in the file of `slot`.
    kFresh = 16,     // As Loan::fresh.
  };

  Key key() const { return {sequence, step}; }

  Type type = Type::kPulse;
  std::uint8_t flags = 0;
  std::uint16_t slot = 0;
  std::uint32_t step = 0;
  std::uint64_t sequence = 0;
  // For the frames of a send, its tag and its scope.
  std::uint64_t value = 0;
  std::uint64_t extra = 0;
  // Of the body.
  std::uint64_t bytes = 0;
};
static_assert(sizeof(Frame) == 40);

inline Frame frame_for(Frame::Type type, Key key, std::uint64_t value = 0) {
  return {.type = type, .step = key.step, .sequence = key.sequence, .value = value};
}

// Two calls agree if their signatures are equal, and none is the start of another. Its length is a
// multiple of 8.
std::string signature_of(const Agreement& call);
// Takes one off the front of `bytes`.
std::optional<Agreement> read_signature(std::string_view& bytes, std::uint32_t ranks);

std::string encode_error(const Status& error);
// Always a failure.
Status decode_error(std::string_view body);

}  // namespace opchain::daemon
