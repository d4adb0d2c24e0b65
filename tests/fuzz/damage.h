// Structure-aware mutation of any message, by reflection.
#pragma once

#include "tests/fuzz/choices.h"

namespace google::protobuf {
class Message;
}

namespace opchain::fuzz {

// Sets, adds or removes one field, at any depth. Strings come from a fixed list, so no input can
// name a file outside its scratch folder.
void damage(google::protobuf::Message& message, Choices& choices);

}  // namespace opchain::fuzz
