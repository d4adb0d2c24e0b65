// What every channel promises of its bytes and its waits.
#include <future>
#include <thread>

#include "tests/collective/pipes.h"

namespace opchain::testing {
namespace {

// From nothing to 16 MiB, and about as often in each power of two.
std::size_t draw_size(std::mt19937& random, std::size_t most) {
  const std::size_t bound = std::size_t{1} << (random() % 25);
  return std::min(random() % bound, most);
}

void await(Pipe& pipe, bool to_read) {
  const short events = pipe.arm(to_read, !to_read);
  if (events != 0 && !polled(pipe.descriptor(), events)) throw std::runtime_error("no wake-up");
}

// These two sleep whenever they can't go on, and throw if the pipe fails.
void write_all(Pipe& pipe, Bytes rest, std::uint32_t seed = 1) {
  for (std::mt19937 random(seed); !rest.empty();) {
    std::vector<Bytes> pieces(1 + (random() % 40));
    Bytes unoffered = rest;
    for (Bytes& piece : pieces) {
      piece = unoffered.first(draw_size(random, unoffered.size()) / pieces.size());
      if (&piece == &pieces.back() && unoffered.size() <= 40) piece = unoffered;
      unoffered = unoffered.subspan(piece.size());
    }
    const std::size_t count = pipe.write(pieces).value_or_throw();
    if (count == 0) await(pipe, false);
    rest = rest.subspan(count);
  }
}

bool reads(Pipe& pipe, Bytes expected, std::uint32_t seed = 1) {
  Buffer got(expected.size());
  std::span<std::byte> rest(got);
  for (std::mt19937 random(seed); !rest.empty();) {
    const std::size_t count =
        pipe.read(rest.first(draw_size(random, rest.size()))).value_or_throw();
    if (count == 0) await(pipe, true);
    rest = rest.subspan(count);
  }
  return std::memcmp(got.data(), expected.data(), got.size()) == 0;
}

TEST_CASE("a pipe carries bytes whole and in order, in pieces of any size", "[cpu]") {
  const Ends ends = each_pipe();
  CHECK(ends.near->channel() == ends.kind.channel);
  CHECK(ends.far->channel() == ends.kind.channel);
  for (const std::uint32_t seed : {1, 2, 3}) {
    const Buffer sent = noise((12 * kMiB) + seed);
    auto writer = std::async(std::launch::async, [&] { write_all(*ends.near, sent, seed); });
    CHECK(reads(*ends.far, sent, seed));
    writer.get();
    CHECK_FALSE(ends.far->readable());
  }
}

TEST_CASE("a full pipe takes no more, leaves the other way open, and wakes its writer", "[cpu]") {
  const Ends ends = each_pipe();
  const Buffer sent = noise(32 * kMiB);
  std::size_t taken = 0;
  while (const std::size_t count = ends.near->write(Bytes(sent).subspan(taken)).value_or_throw()) {
    REQUIRE((taken += count) < sent.size());
  }
  write_all(*ends.far, noise(100));
  CHECK(reads(*ends.near, noise(100)));

  const short events = ends.near->arm(false, true);
  REQUIRE(events != 0);
  CHECK(reads(*ends.far, Bytes(sent).first(taken)));
  CHECK(polled(ends.near->descriptor(), events));
  CHECK(ends.near->write(Bytes(sent)).value_or_throw() > 0);
}

TEST_CASE("an armed reader sleeps until a byte comes, and not if one is there", "[cpu]") {
  const Ends ends = each_pipe();
  Buffer byte(1);
  for (int round = 0; round < 3; ++round) {
    CHECK_FALSE(ends.far->readable());
    CHECK(ends.far->read(byte).value_or_throw() == 0);
    const short events = ends.far->arm(true, false);
    REQUIRE(events != 0);
    CHECK_FALSE(polled(ends.far->descriptor(), events, 0));

    write_all(*ends.near, byte);
    CHECK(polled(ends.far->descriptor(), events));
    CHECK(ends.far->readable());
    CHECK_NOTHROW(await(*ends.far, true));
    CHECK(ends.far->read(byte).value_or_throw() == 1);
  }
}

TEST_CASE("two ends of a pipe that take turns never miss a wake-up", "[cpu]") {
  const Ends ends = each_pipe();
  const auto rally = [](Pipe& pipe, bool serves) {
    std::byte ball{0};
    for (int turn = serves ? 0 : 1; turn < 4000; ++turn) {
      if (turn % 2 == 0) {
        ball = static_cast<std::byte>(std::to_integer<int>(ball) + 1);
        while (pipe.write(Bytes(&ball, 1)).value_or_throw() == 0) await(pipe, false);
      } else {
        while (pipe.read({&ball, 1}).value_or_throw() == 0) await(pipe, true);
      }
    }
    return std::to_integer<int>(ball);
  };
  auto other = std::async(std::launch::async, [&] {
    const int last = rally(*ends.far, false);
    write_all(*ends.far, Buffer{static_cast<std::byte>(last + 1)});
  });
  CHECK(rally(*ends.near, true) == 4000 % 256);
  other.get();
}

TEST_CASE("what was written before a pipe's end went can be read, and then calls fail", "[cpu]") {
  Ends ends = each_pipe();
  const Buffer sent = noise(20'000);
  write_all(*ends.near, sent);
  ends.near = nullptr;
  await(*ends.far, true);
  CHECK(reads(*ends.far, sent));
  CHECK(comes_to_fail(*ends.far, true));
  CHECK(ends.far->readable());
  CHECK(comes_to_fail(*ends.far, false));
}

TEST_CASE("severing a pipe from any thread ends the waits and fails the calls of both ends",
          "[cpu]") {
  const Ends ends = each_pipe();
  const short near_events = ends.near->arm(true, false), far_events = ends.far->arm(true, false);
  const std::jthread severing([&] { ends.near->sever(); });
  CHECK(polled(ends.near->descriptor(), near_events));
  CHECK(polled(ends.far->descriptor(), far_events));

  Buffer byte(1);
  CHECK(ends.near->severed());
  CHECK_FALSE(ends.near->read(byte).ok());
  CHECK_FALSE(ends.near->write(Bytes(byte)).ok());
  CHECK(comes_to_fail(*ends.far, true));
  CHECK(comes_to_fail(*ends.far, false));
}

TEST_CASE("a writer whose pipe is full learns that the other end has severed it by reading",
          "[cpu]") {
  const Ends ends = each_pipe();
  const Buffer sent = noise(kMiB);
  while (ends.near->write(Bytes(sent)).value_or_throw() > 0) {
  }
  ends.far->sever();
  CHECK_NOTHROW(await(*ends.near, true));
  CHECK(comes_to_fail(*ends.near, true));
  CHECK(ends.near->readable());
}

}  // namespace
}  // namespace opchain::testing
