// What the modifiers and the narrow types of floating-point instructions come to: instructions of
// their own, around one that computes in float or double.
#pragma once

#include "decoder.h"

namespace opchain::simulator {

class Precision {
 public:
  // Takes the statement's rounding mode, `.ftz` and `.sat`.
  Precision(Decoder& decoder, Statement& statement);

  // One lane of an argument as it is computed: flushed, and widened to double if it is a half.
  Slot argument(Type type, Slot slot, uint32_t lane = 0);

  // Emits `handler` in the rounding mode, and brings what it yields to one lane of `type`.
  void result(Type type, Handler handler, Slot target, const std::array<Slot, 3>& arguments);

  // Joins two halves.
  void pack(Slot target, Slot low, Slot high);

 private:
  void flush(Type type, Slot target, Slot source);

  Decoder& decoder_;
  int rounding_;
  bool flushes_;
  bool saturates_;
  bool rectifies_;
};

}  // namespace opchain::simulator
