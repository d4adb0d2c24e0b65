#include "tests/unit/transfer/staging_world.h"

using namespace opchain;
using namespace opchain::testing;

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
