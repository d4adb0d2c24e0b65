#include "daemon/transfer/staging.h"

#include <algorithm>
#include <catch2/catch.hpp>
#include <deque>
#include <list>
#include <optional>
#include <random>
#include <set>
#include <vector>

using namespace opchain;
using namespace opchain::daemon;

namespace {

using Bytes = std::vector<std::byte>;

constexpr std::size_t kSlotBytes = 16;
constexpr std::int64_t kPerSlot = kSlotBytes / sizeof(std::int32_t);

// Something that moves only when the test steps it.
class Manual {
 public:
  virtual bool ready() const = 0;
  virtual void step() = 0;

 protected:
  ~Manual() = default;
};

// The slots that a copy or a call on a wire is using.
class BusySlots {
 public:
  void take(const std::byte* slot) {
    if (!slots_.insert(slot).second) FAIL("a slot was reused while it was busy");
  }
  void give(const std::byte* slot) { slots_.erase(slot); }
  std::size_t size() const { return slots_.size(); }

 private:
  std::set<const std::byte*> slots_;
};

class ManualLoop final : public Loop, public Manual {
 public:
  void post(std::function<void()> task) override { tasks_.push_back(std::move(task)); }
  Time now() const override { return {}; }
  TimerId call_at(Time, std::function<void()>) override { throw std::logic_error("no timers"); }
  void cancel(TimerId) override {}

  bool ready() const override { return !tasks_.empty(); }
  void step() override {
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    running = true;
    task();
    running = false;
  }

  bool running = false;

 private:
  std::deque<std::function<void()>> tasks_;
};

// Touches memory only as a copy ends.
class ManualCopier final : public Copier, public Manual {
 public:
  explicit ManualCopier(BusySlots& busy) : busy_(busy) {}

  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) override {
    ++allocations;
    if (refuses) return nullptr;
    return {new std::byte[bytes], std::default_delete<std::byte[]>()};
  }
  void to_host(const TensorView& source, std::int64_t first, std::int64_t count, std::byte* pinned,
               Event& done) override {
    add({pinned, source.data, done, [=, &source] { copy_elements(source, first, count, pinned); }});
  }
  void to_device(std::span<const std::byte> pinned, std::byte* destination, Event& done) override {
    add({pinned.data(), destination, done, [=] { std::ranges::copy(pinned, destination); }});
  }

  bool ready() const override { return !paused && !copies_.empty(); }
  void step() override {
    const Copy copy = copies_.front();
    copies_.pop_front();
    busy_.give(copy.slot);
    if (ended_++ == failing_copy) return copy.done.signal(failure(ErrorCode::kFailed, "bad copy"));
    copy.run();
    copy.done.signal({});
  }

  bool uses(const Bytes& memory) const {
    return std::ranges::any_of(copies_, [&](const Copy& copy) {
      return !std::less()(copy.device, memory.data()) &&
             std::less()(copy.device, memory.data() + memory.size());
    });
  }

  bool paused = false;
  bool refuses = false;
  int failing_copy = -1;
  int allocations = 0;
  // The device address of each copy so far.
  std::vector<const std::byte*> history;

 private:
  struct Copy {
    const std::byte* slot;
    const std::byte* device;
    Event& done;
    std::function<void()> run;
  };

  void add(Copy copy) {
    busy_.take(copy.slot);
    history.push_back(copy.device);
    copies_.push_back(std::move(copy));
  }

  BusySlots& busy_;
  std::deque<Copy> copies_;
  int ended_ = 0;
};

// It buffers less than a slot, so a write ends only if the other end reads.
struct Pipe {
  static constexpr std::size_t kCapacity = 7;

  std::deque<std::byte> bytes;
  bool severed = false;
};

class ManualWire final : public Wire, public Manual {
 public:
  ManualWire(Pipe& pipe, BusySlots& busy) : pipe_(pipe), busy_(busy) {}

  void write(std::span<const std::byte> bytes, Done done) override {
    begin(bytes.data(), std::move(done));
    unwritten_ = bytes;
  }
  void read(std::span<std::byte> bytes, Done done) override {
    begin(bytes.data(), std::move(done));
    unread_ = bytes;
  }
  void await_sender(Done done) override { begin(nullptr, std::move(done)); }
  void sever() override { pipe_.severed = true; }

  bool ready() const override {
    if (!in_call()) return false;
    if (pipe_.severed) return true;
    if (stalled) return false;
    return unwritten_.empty() ? !pipe_.bytes.empty() : pipe_.bytes.size() < Pipe::kCapacity;
  }
  void step() override {
    if (pipe_.severed) return end(failure(ErrorCode::kWorkerLost, "severed"));
    while (!unwritten_.empty() && pipe_.bytes.size() < Pipe::kCapacity) {
      pipe_.bytes.push_back(unwritten_.front());
      unwritten_ = unwritten_.subspan(1);
    }
    while (!unread_.empty() && !pipe_.bytes.empty()) {
      unread_.front() = pipe_.bytes.front();
      pipe_.bytes.pop_front();
      unread_ = unread_.subspan(1);
    }
    if (unwritten_.empty() && unread_.empty()) end({});
  }

  bool in_call() const { return done_ != nullptr; }

  bool stalled = false;
  int calls = 0;

 private:
  void begin(const std::byte* slot, Done done) {
    if (in_call()) FAIL("two calls on a wire at once");
    if (slot != nullptr) busy_.take(slot);
    slot_ = slot;
    done_ = std::move(done);
    ++calls;
  }
  void end(Status status) {
    busy_.give(std::exchange(slot_, nullptr));
    unwritten_ = {};
    unread_ = {};
    std::exchange(done_, nullptr)(std::move(status));
  }

  Pipe& pipe_;
  BusySlots& busy_;
  const std::byte* slot_ = nullptr;
  std::span<const std::byte> unwritten_;
  std::span<std::byte> unread_;
  Done done_;
};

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

}  // namespace

TEST_CASE("a staged tensor arrives whole, whatever its size and the slots at each end") {
  const int seed = GENERATE(range(0, 3));
  CAPTURE(seed);
  World world(seed);
  const std::size_t slots = GENERATE(1, 2, 16);
  Node& a = world.node(slots, GENERATE(8, 16, 21));
  Node& b = world.node(slots);
  for (const DType dtype : {DType::kInt32, DType::kFloat64}) {
    for (const std::int64_t size : {1, 3, 4, 5, 8, 23}) world.link(a, b, size, dtype).start();
  }
  world.deliver_all();
}

TEST_CASE("a strided source goes in row-major order") {
  World world(0);
  Node& a = world.node(4);
  Link& link = world.link(a, world.node(4), 15, DType::kInt32);
  // The transpose of a (3, 5) matrix, upside down.
  link.from.view.shape = {5, 3};
  link.from.view.strides = {-1, 5};
  link.from.view.data += 4 * sizeof(std::int32_t);
  Bytes expected;
  for (int row = 0; row < 5; ++row) {
    for (int column = 0; column < 3; ++column) {
      const auto element = link.from.memory.begin() + (4 * ((column * 5) + 4 - row));
      expected.insert(expected.end(), element, element + 4);
    }
  }
  link.start();
  world.finish();
  CHECK(link.to.memory == expected);
}

TEST_CASE("received bools are 0 or 1") {
  World world(0);
  Node& a = world.node(4);
  Link& link = world.link(a, world.node(4), 50, DType::kBool);
  link.from.memory[20] = std::byte{0};
  link.start();
  world.finish();
  for (std::size_t i = 0; i < 50; ++i)
    CHECK(link.to.memory[i] == std::byte{link.from.memory[i] != std::byte{0}});
}

TEST_CASE("an empty tensor needs neither pinned memory nor the wire") {
  World world(0);
  Node& a = world.node(4);
  const Link& link = world.link(a, a, 0).start();
  CHECK_FALSE(a.staging->idle());
  world.deliver_all();
  CHECK(a.copier->allocations == 0);
  CHECK(link.from.wire.calls + link.to.wire.calls == 0);
}

TEST_CASE("refused pinned memory fails one transfer, and the next asks again") {
  World world(0);
  Node& a = world.node(4);
  Node& b = world.node(4);
  const bool sender = GENERATE(true, false);
  ManualCopier& copier = *(sender ? a : b).copier;
  copier.refuses = true;
  const Link& refused = world.link(a, b, 20).start();
  world.finish();
  CHECK((sender ? refused.from : refused.to).failed(ErrorCode::kOutOfMemory));
  CHECK((sender ? refused.to : refused.from).failed(ErrorCode::kWorkerLost));

  copier.refuses = false;
  const Link& second = world.link(a, b, 20).start();
  const Link& third = world.link(a, b, 20).start();
  world.finish();
  CHECK((second.delivered() && third.delivered()));
  CHECK(copier.allocations == 2);
}

TEST_CASE("copies overlap the wire's calls at both ends") {
  const int seed = GENERATE(range(0, 5));
  CAPTURE(seed);
  World world(seed);
  Node& a = world.node(4);
  Node& b = world.node(4);
  Link& link = world.link(a, b, 5 * kPerSlot).start();

  link.from.wire.stalled = true;
  while (!link.from.wire.in_call()) REQUIRE(world.step());
  CHECK(a.copier->history.size() == 2);

  link.from.wire.stalled = false;
  b.copier->paused = true;
  world.run();
  CHECK(b.copier->history.size() == 2);

  b.copier->paused = false;
  world.deliver_all();
  CHECK(std::ranges::is_sorted(b.copier->history));
}

TEST_CASE("a receiver holds no slot until the sender is ready, for each chunk") {
  World world(0);
  Node& a = world.node(2);
  Node& b = world.node(4);
  Link& link = world.link(a, b, 3 * kPerSlot).start();
  for (std::size_t chunk = 0; chunk < 3; ++chunk) {
    a.copier->paused = true;
    world.run();
    CHECK(b.copier->history.size() == chunk);
    CHECK(link.to.wire.in_call());
    CHECK(b.staging->slots_in_use() == 0);
    a.copier->step();
  }
  world.deliver_all();
}

TEST_CASE("sends take slots in the order of their calls") {
  const int seed = GENERATE(range(0, 10));
  CAPTURE(seed);
  World world(seed);
  Node& a = world.node(GENERATE(1, 4));
  Node& b = world.node(4);
  for (int i = 0; i < 6; ++i) world.link(a, b, 3 * kPerSlot).start();
  world.deliver_all();

  std::vector<const std::byte*> expected;
  for (const Link& link : world.links) expected.insert(expected.end(), 3, link.from.view.data);
  CHECK(a.copier->history == expected);
}

TEST_CASE("the oldest receive gets the next slot, whichever sender was ready first") {
  const int seed = GENERATE(range(0, 5));
  CAPTURE(seed);
  World world(seed);
  Node& a = world.node(1);
  a.copier->paused = true;
  for (int i = 0; i < 5; ++i) world.link(world.node(2), a, kPerSlot).receive();
  for (auto link = world.links.rbegin(); link != world.links.rend(); ++link) {
    link->send();
    world.run();
  }
  a.copier->paused = false;
  world.deliver_all();

  std::vector<const std::byte*> expected;
  for (const Link& link : world.links) expected.push_back(link.to.view.data);
  // The youngest was alone when the slot was free.
  std::ranges::rotate(expected, expected.end() - 1);
  CHECK(a.copier->history == expected);
}

TEST_CASE("a failed copy of any chunk ends its transfer at both ends, and no other") {
  const int seed = GENERATE(range(0, 10));
  CAPTURE(seed);
  World world(seed);
  const bool sender = GENERATE(true, false);
  Node& a = world.node(GENERATE(1, 4));
  Node& b = world.node(4);
  (sender ? a : b).copier->failing_copy = GENERATE(range(0, 8));
  for (int i = 0; i < 2; ++i) world.link(a, b, 4 * kPerSlot).start();
  world.finish();

  CHECK(std::ranges::count_if(world.links, &Link::delivered) == 1);
  const Link& link = *std::ranges::find_if_not(world.links, &Link::delivered);
  CHECK(link.pipe.severed);
  CHECK((sender ? link.from : link.to).failed(ErrorCode::kFailed));
  if (sender) CHECK(link.to.failed(ErrorCode::kWorkerLost));
}

TEST_CASE("a transfer that is cancelled or severed at any step ends once, and harms no other") {
  enum class Fault { kCancelSend, kCancelReceive, kSever };
  const int seed = GENERATE(range(0, 4));
  const Fault fault = GENERATE(Fault::kCancelSend, Fault::kCancelReceive, Fault::kSever);
  // Few slots at one end, so that the victim also waits for one there.
  const auto [sending, receiving] = GENERATE(table<int, int>({{4, 8}, {12, 1}, {1, 4}}));

  bool under_way = true;
  for (std::size_t steps = 0; under_way; ++steps) {
    CAPTURE(seed, fault, sending, steps);
    World world(seed);
    Node& a = world.node(sending);
    Node& b = world.node(receiving);
    const Link& earlier = world.link(a, b, 2 * kPerSlot).start();
    Link& victim = world.link(a, b, (3 * kPerSlot) + 1).start();
    const Link& later = world.link(a, b, 2 * kPerSlot).start();
    under_way = world.run(steps);

    End& end = fault == Fault::kCancelSend ? victim.from : victim.to;
    const bool cancelled = fault != Fault::kSever && !end.status;
    if (fault == Fault::kSever) {
      end.wire.sever();
    } else {
      end.cancel();
      end.cancel();
    }
    REQUIRE(victim.pipe.severed);
    world.finish();
    REQUIRE(end.failed(ErrorCode::kCancelled) == cancelled);
    if (victim.to.succeeded()) REQUIRE(victim.to.memory == victim.from.memory);
    REQUIRE((earlier.delivered() && later.delivered()));
  }
}

TEST_CASE("cancelling ends a transfer that waits for a slot that will never be free") {
  World world(0);
  const bool sender = GENERATE(true, false);
  Node& a = world.node(sender ? 1 : 8);
  Node& b = world.node(1);
  b.copier->paused = true;
  world.link(a, b, 5 * kPerSlot).start();
  world.run();
  Link& waiting = world.link(a, b, 5 * kPerSlot).start();
  world.run();

  End& end = sender ? waiting.from : waiting.to;
  REQUIRE_FALSE(end.wire.in_call());
  end.cancel();
  world.run();
  CHECK(end.failed(ErrorCode::kCancelled));
  b.copier->paused = false;
  world.finish();
}

TEST_CASE("a cancelled transfer keeps its slots until their copies have ended") {
  World world(0);
  Node& a = world.node(4);
  a.copier->paused = true;
  Link& link = world.link(a, world.node(4), 5 * kPerSlot).start();
  link.from.cancel();
  for (const std::size_t held : {2, 1}) {
    world.run();
    CHECK(a.staging->slots_in_use() == held);
    CHECK_FALSE(link.from.status);
    a.copier->step();
  }
  world.finish();
}

TEST_CASE("a completion may reuse its wire, or destroy the staging") {
  World world(0);
  Node& a = world.node(4);
  Link& link = world.link(a, world.node(4), 0);
  a.staging->send(link.from.view, link.from.wire, 0, [&](const Status&) {
    a.staging->send(link.from.view, link.from.wire, 0, [&](const Status&) { a.staging.reset(); });
  });
  while (a.loop.ready()) a.loop.step();
  CHECK(a.staging == nullptr);
}

TEST_CASE("workers that stage to each other in any order don't deadlock") {
  const int seed = GENERATE(range(0, 150));
  CAPTURE(seed);
  World world(seed);
  std::vector<Node*> nodes(2 + (world.random() % 3));
  for (Node*& node : nodes) {
    const std::size_t slots = 1 + (world.random() % 5);
    node = &world.node(slots, 8 << (world.random() % 4));
  }
  std::vector<std::function<void()>> calls;
  for (int i = 0; i < 16; ++i) {
    Node& from = *nodes[world.random() % nodes.size()];
    Node& to = *nodes[world.random() % nodes.size()];
    Link& link = world.link(from, to, 1 + static_cast<std::int64_t>(world.random() % 30));
    calls.emplace_back([&link] { link.send(); });
    calls.emplace_back([&link] { link.receive(); });
  }
  std::ranges::shuffle(calls, world.random);
  for (const auto& call : calls) {
    call();
    world.run(world.random() % 10);
  }
  world.deliver_all();
}

TEST_CASE("C10: with more transfers both ways than slots, and a peer stalled, the others finish") {
  constexpr std::size_t kSlots = Limits::kStagingSlots;
  const int seed = GENERATE(range(0, 4));
  CAPTURE(seed);
  World world(seed);
  Node& hub = world.node(kSlots);
  // With slots enough to begin all of its sends, and small ones, so that it stops in mid-chunk.
  Node& stalled = world.node(8 * kSlots, 4);
  std::vector<Link*> stuck;
  for (std::size_t i = 0; i <= kSlots; ++i) {
    stuck.push_back(&world.link(hub, stalled, 5 * kPerSlot).start());
    stuck.back()->to.wire.stalled = true;
    stuck.push_back(&world.link(stalled, hub, 5 * kPerSlot).start());
  }
  while (stalled.copier->ready()) stalled.copier->step();
  stalled.copier->paused = true;
  world.run();
  REQUIRE(hub.staging->slots_in_use() == (kSlots / 2) + (kSlots / 2));

  std::vector<Link*> others;
  for (Node* peer : {&world.node(kSlots), &world.node(kSlots)}) {
    for (std::size_t i = 0; i <= kSlots; ++i) {
      others.push_back(&world.link(hub, *peer, 5 * kPerSlot).start());
      others.push_back(&world.link(*peer, hub, 5 * kPerSlot).start());
    }
  }
  world.run();
  CHECK(std::ranges::all_of(others, &Link::delivered));
  CHECK(std::ranges::none_of(stuck, [](Link* link) { return link->to.status.has_value(); }));

  stalled.copier->paused = false;
  if (GENERATE(true, false)) {
    for (Link* link : stuck) link->to.wire.stalled = false;
    world.deliver_all();
  } else {
    for (Link* link : stuck) (&link->from.node == &hub ? link->from : link->to).cancel();
    world.finish();
  }
}
