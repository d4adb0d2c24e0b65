#include "tests/fuzz/damage.h"

#include <google/protobuf/message.h>
#include <google/protobuf/unknown_field_set.h>

#include "core/limits.h"
#include "core/ops/registry.h"

namespace opchain::fuzz {
namespace {

using google::protobuf::Message;
using Field = google::protobuf::FieldDescriptor;

// clang-format off
constexpr std::string_view kWords[] = {
    "", "a", "b", "a.npy", "b.safetensors", "../a.npy", ".", {"a\0.npy", 6}, "__metadata__", "{}é",
    "upload", "append", "fetch", "describe", "export", "import", "move", "fill", "sync", "publish",
    "lookup", "remove", "header", "load", "save", "define", "call", "cond", "while_loop", "ucc",
    "group.create", "group.join", "group.report", "group.all_reduce", "group.broadcast",
    "group.gather", "group.all_to_all", "group.barrier", "group.send", "group.recv"};
// clang-format on

std::string word(Choices& choices) {
  if (choices.one_in(16)) return std::string(Limits::kMaxPathBytes + choices.below(2), 'a');
  const std::span<const OpDef> ops = all_ops();
  return std::string(choices.one_in(3) ? choices.among(ops).name : choices.among(kWords));
}

// By way of the wire format, which replaces a single value and adds to a list, whatever the type.
void merge_value(Message& message, const Field& field, Choices& choices) {
  google::protobuf::UnknownFieldSet encoded;
  if (field.type() == Field::TYPE_STRING) {
    encoded.AddLengthDelimited(field.number(), word(choices));
  } else if (field.type() == Field::TYPE_BYTES) {
    encoded.AddLengthDelimited(field.number(), noise(choices.below(256), 0));
  } else if (field.type() == Field::TYPE_MESSAGE) {
    encoded.AddLengthDelimited(field.number(), "");
  } else if (field.type() == Field::TYPE_FIXED64 || field.type() == Field::TYPE_DOUBLE) {
    encoded.AddFixed64(field.number(), choices.edge());
  } else {
    encoded.AddVarint(field.number(),
                      choices.flip() ? choices.edge() : choices.below(choices.pick({4, 64})));
  }
  std::string bytes;
  encoded.SerializeToString(&bytes);
  check_invariant(message.MergeFromString(bytes), "a field parses");
}

}  // namespace

void damage(Message& message, Choices& choices) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  const google::protobuf::Reflection& fields = *message.GetReflection();
  std::vector<const Field*> present;
  fields.ListFields(message, &present);
  const bool any = present.empty() || choices.one_in(3);
  const Field* const field = any ? type.field(static_cast<int>(choices.below(type.field_count())))
                                 : choices.among(present);

  const int count = field->is_repeated() ? fields.FieldSize(message, field) : 0;
  const auto position = static_cast<int>(choices.below(count));
  if (choices.one_in(8)) return fields.ClearField(&message, field);
  if (field->type() == Field::TYPE_MESSAGE && !field->is_repeated()) {
    return damage(*fields.MutableMessage(&message, field), choices);
  }
  if (field->type() == Field::TYPE_MESSAGE && count > 0 && !choices.one_in(4)) {
    return damage(*fields.MutableRepeatedMessage(&message, field, position), choices);
  }

  merge_value(message, *field, choices);
  if (count == 0 || choices.one_in(4)) return;
  fields.SwapElements(&message, field, position, count);
  for (int removed = choices.pick({1, 1, 2}); removed > 0; --removed) {
    fields.RemoveLast(&message, field);
  }
}

}  // namespace opchain::fuzz
