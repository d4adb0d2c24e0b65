// The op stream: batches of every kind of op, in disorder and with damage, for one session or for
// the ranks of a group.
#include "tests/fuzz/rig.h"
#include "tests/fuzz/script.h"

namespace opchain::fuzz {
namespace {

constexpr int kMaxOps = 64;

// In two pieces, of which the second may come late or never.
void upload(Script& script) {
  Choices& choices = script.choices();
  const TensorSpec spec = choices.spec();
  if (!validate(spec).ok() || spec.bytes() > Limits::kChunkBytes) return;
  const std::size_t first = choices.one_in(3) ? choices.below(spec.bytes()) : spec.bytes();
  const Value value = script.upload(spec, first);
  if (first == spec.bytes() || choices.one_in(8)) return;
  if (choices.flip()) script.end_batch(false);
  script.add("append", {value});
  script.last_op().set_data(noise(spec.bytes() - first, 0));
}

void read(Script& script) {
  const Value x = script.any();
  const std::string_view name = script.choices().pick({"fetch", "describe", "export", "move"});
  const bool has_output = name == "export" || name == "move";
  script.add(name, {x}, {}, std::vector<TensorSpec>(has_output ? 1 : 0, x.spec));
}

void publish(Script& script) {
  const Attributes attributes{.name = script.choices().pick({"a", "b"})};
  const Value x = script.any();
  script.add("publish", {x}, attributes);
  if (script.choices().flip()) script.last_op().mutable_seen()->set_through(UINT64_MAX);
  if (script.choices().flip()) script.add("lookup", {}, attributes, {x.spec});
  if (script.choices().flip()) script.add("remove", {}, attributes);
}

void save(Script& script) {
  Choices& choices = script.choices();
  const bool named = choices.flip();
  const Values tensors = script.several(named ? 3 : 1);
  // A broadcast tensor costs no memory, but it would fill the disk.
  if (std::ranges::any_of(tensors, [](const Value& x) { return x.spec.bytes() > 4 * kMiB; }))
    return;
  Attributes attributes{.path = named ? "b.safetensors" : "a.npy"};
  while (named && attributes.names.size() < tensors.size()) {
    attributes.names.emplace_back(attributes.names.size() + 1, 'a');
  }
  script.add("save", tensors, attributes);
  if (choices.flip()) script.add("header", {}, attributes);
  if (choices.flip()) attributes.index = choices.index(tensors[0].spec.shape);
  script.add("load", {}, attributes, specs_of(tensors));
}

void step(Script& script) {
  Choices& choices = script.choices();
  // clang-format off
  switch (choices.below(20)) {
    case 10: return upload(script);
    case 11: return read(script);
    case 12: return choices.flip() ? publish(script) : save(script);
    case 13: return script.switch_chain();
    case 14: return script.end_batch(choices.flip());
    case 15: script.add("sync", {}, {.scope = choices.below(3)}); return;
    case 16: if (choices.one_in(4)) define_and_call(script); return;
    case 17: case 18: return script.disturb();
    default: return script.call_any();
  }
  // clang-format on
}

Reached run_ops(std::string_view input) {
  Choices choices(input);
  const Setting setting = Setting::choose(choices);
  if (choices.one_in(5)) return play(group_sessions(choices, true), setting);

  Script script(choices);
  for (int steps = 0; steps < kMaxOps && !choices.exhausted(); ++steps) {
    step(script);
    if (choices.one_in(3)) script.release();
  }
  return play({std::move(script.batches())}, setting);
}

}  // namespace

const Target kOps{run_ops, [] { return noisy_seeds(200, 250); }};

}  // namespace opchain::fuzz
