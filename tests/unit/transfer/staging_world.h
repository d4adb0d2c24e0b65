// Workers that stage tensors to each other, stepped in a seeded order.
#pragma once

#include "tests/unit/transfer/manual_parts.h"

namespace opchain::testing {

struct Node {
  Node(std::uint64_t name, Staging::Options options)
      : name(name),
        copier(new ManualCopier(busy)),
        staging(new Staging(loop, std::unique_ptr<Copier>(copier), options)) {}
  // A failed test leaves transfers behind, and must report that rather than end the process.
  ~Node() {
    if (staging != nullptr && !staging->idle()) std::ignore = staging.release();
  }

  std::uint64_t name;
  BusySlots busy;
  ManualLoop loop;
  ManualCopier* copier;
  std::unique_ptr<Staging> staging;
};

struct End {
  End(Node& node, Pipe& pipe) : node(node), wire(pipe, node.busy) {}

  Wire::Done done() {
    return [this](Status ended) {
      if (status) FAIL("a transfer ended twice");
      if (!node.loop.running) FAIL("a transfer ended outside the loop");
      if (wire.in_call() || node.copier->uses(memory)) FAIL("a transfer ended while under way");
      status = std::move(ended);
    };
  }
  void cancel() { node.staging->cancel(wire); }

  bool succeeded() const { return status && status->ok(); }
  bool failed(ErrorCode code) const { return status && !status->ok() && status->code() == code; }

  Node& node;
  ManualWire wire;
  Bytes memory;
  TensorView view;
  std::optional<Status> status;
};

// One tensor's way from a node to another.
struct Link {
  Link(Node& source, Node& destination) : from(source, pipe), to(destination, pipe) {}

  void send() { from.node.staging->send(from.view, from.wire, to.node.name, from.done()); }
  void receive() { to.node.staging->receive(to.view, to.wire, from.node.name, to.done()); }
  Link& start() {
    send();
    receive();
    return *this;
  }
  bool delivered() const { return from.succeeded() && to.succeeded() && to.memory == from.memory; }

  Pipe pipe;
  End from;
  End to;
};

class World {
 public:
  explicit World(std::uint64_t seed) : random(seed) {}

  Node& node(std::size_t slots, std::size_t slot_bytes = kSlotBytes) {
    Node& node = nodes.emplace_back(nodes.size(), Staging::Options{slots, slot_bytes});
    parts_.insert(parts_.end(), {&node.loop, node.copier});
    return node;
  }

  Link& link(Node& from, Node& to, std::int64_t size, DType dtype = DType::kInt32) {
    Link& link = links.emplace_back(from, to);
    const TensorSpec spec{dtype, {size}};
    for (End* end : {&link.from, &link.to}) {
      end->memory.resize(spec.bytes());
      for (std::byte& byte : end->memory) byte = static_cast<std::byte>(random());
      end->view = dense_view(spec, end->memory.data());
      parts_.push_back(&end->wire);
    }
    return link;
  }

  // Steps one part, at random. False if none can move.
  bool step() {
    std::vector<Manual*> ready;
    for (Manual* part : parts_) {
      if (part->ready()) ready.push_back(part);
    }
    if (ready.empty()) return false;
    ready[random() % ready.size()]->step();
    for (const Node& node : nodes) {
      if (node.busy.size() > node.staging->slots_in_use()) FAIL("a busy slot was returned");
    }
    return true;
  }
  // False if it came to rest sooner.
  bool run(std::size_t steps = SIZE_MAX) {
    while (steps > 0 && step()) --steps;
    return steps == 0;
  }

  void finish() {
    run();
    for (const Link& link : links) REQUIRE((link.from.status && link.to.status));
    for (const Node& node : nodes) {
      REQUIRE(node.staging->idle());
      REQUIRE(node.staging->slots_in_use() == 0);
    }
  }
  void deliver_all() {
    finish();
    for (const Link& link : links) REQUIRE(link.delivered());
  }

  std::mt19937_64 random;
  std::list<Node> nodes;
  std::list<Link> links;

 private:
  std::vector<Manual*> parts_;
};

}  // namespace opchain::testing
