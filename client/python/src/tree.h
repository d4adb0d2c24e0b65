// Nested containers of tensors, taken apart and put together again.
#pragma once

#include "client/python/src/casters.h"

namespace opchain::python {

using Objects = std::vector<nb::object>;

// Tuples, named tuples, lists, dicts, OrderedDicts and dataclasses are containers. Tensors, and
// arrays of other libraries, are leaves. Anything else is a constant of the structure.
class Tree {
 public:
  enum class Numbers : std::uint8_t { kConstants, kLeaves, kLeavesWithBools };
  enum class Match : bool { kExact, kOrNone };

  // Appends the leaves to `leaves`.
  Tree(nb::handle object, Numbers numbers, Objects& leaves) : numbers_(numbers) {
    add(object, leaves);
  }

  // With its leaves in order.
  nb::object fill(std::span<const nb::object> leaves) const;
  // The leaves of an object of this structure, whatever the order of its dicts. `what` names it if
  // it is of another. With kOrNone, None can stand for any part, and so for each of its leaves.
  Objects match(nb::handle object, std::string_view what, Match how = Match::kExact) const;
  // Equal for equal structures and equal `suffix`. It is hashable if the constants are.
  nb::object key(std::string_view suffix) const;

 private:
  struct Cursor;

  void add(nb::handle object, Objects& leaves);
  void add_container(nb::handle object, Objects& leaves);
  static nb::object build(Cursor& cursor, const nb::object*& leaf);
  static bool gather(Cursor& cursor, nb::handle object, Match how, Objects& leaves);

  Numbers numbers_;
  // One letter for each leaf, constant and container, and one for a container's end.
  std::string code_;
  // The constants, the containers' types and their keys, in the order that they occur.
  Objects constants_;
};

}  // namespace opchain::python
