// What a channel that shares memory lets the other end do with it.
#include <sys/mman.h>

#include "proto/bulk/shared_pipe.h"
#include "tests/collective/pipes.h"

namespace opchain::testing {
namespace {

Descriptor shared_file_of(Bytes bytes) {
  Descriptor file = make_shared_file(bytes.size());
  REQUIRE(::write(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  return file;
}

Descriptor unsealed_file(std::size_t bytes) {
  Descriptor file(::memfd_create("unsealed", MFD_ALLOW_SEALING));
  REQUIRE(::ftruncate(file.get(), static_cast<off_t>(bytes)) == 0);
  return file;
}

TEST_CASE("a pipe lends memory where it lies, or else declines to lend and to borrow", "[cpu]") {
  const Ends ends = each_pipe();
  if (!ends.kind.lends) {
    CHECK_FALSE(ends.near->lend(make_shared_file(kKiB).get(), 0).has_value());
    CHECK_FALSE(ends.far->borrow({.fresh = true}, 1).ok());
    return;
  }
  // More files than a pipe remembers.
  std::vector<Descriptor> files;
  while (files.size() < 40) files.push_back(shared_file_of(noise(kKiB + files.size())));
  std::mt19937 random(1);
  std::vector<std::pair<std::shared_ptr<const std::byte>, Buffer>> held;
  for (int round = 0; round < 200; ++round) {
    const std::size_t n = random() % files.size(), offset = random() % kKiB;
    const Buffer all = noise(kKiB + n);
    const Loan loan = ends.near->lend(files[n].get(), offset).value();
    held.emplace_back(ends.far->borrow(loan, all.size() - offset).value_or_throw(),
                      Buffer(&all[offset], all.data() + all.size()));
  }
  for (const auto& [lent, bytes] : held)
    CHECK(std::memcmp(lent.get(), &bytes[0], bytes.size()) == 0);
}

TEST_CASE("descriptors pass in order with loans, and only where memory is shared", "[cpu]") {
  const Ends ends = each_pipe();
  const Descriptor file = make_shared_file(3 * kKiB);
  CHECK_FALSE(ends.far->take_file());
  REQUIRE(ends.near->pass_file(file.get()) == ends.kind.lends);
  if (!ends.kind.lends) return;
  const Loan loan = ends.near->lend(make_shared_file(kMiB).get(), 0).value();
  CHECK(::lseek(ends.far->take_file().get(), 0, SEEK_END) == 3 * kKiB);
  CHECK(ends.far->borrow(loan, kMiB).ok());
  CHECK_FALSE(ends.far->take_file());
}

TEST_CASE("a borrower can neither write nor shrink the file that is lent", "[cpu]") {
  const Ends ends = each_lending_pipe();
  const Descriptor file = make_shared_file(kMiB);
  const auto lent = ends.far->borrow(ends.near->lend(file.get(), 0).value(), kMiB).value_or_throw();
  CHECK(::mprotect(const_cast<std::byte*>(lent.get()), kMiB, PROT_READ | PROT_WRITE) != 0);

  const Descriptor other = make_shared_file(kMiB);
  REQUIRE(ends.near->lend(other.get(), 0).has_value());
  Descriptor got;
  std::array<char, 1> note{};
  receive_with_file(ends.far->descriptor(), note, got);
  REQUIRE(map_shared_file(got, false).ok());
  CHECK_FALSE(map_shared_file(got, true).ok());
  CHECK(::write(got.get(), "x", 1) < 0);
  CHECK(::ftruncate(got.get(), 0) != 0);
  // Nor can the lender, under the borrower's mapping.
  CHECK(::ftruncate(other.get(), 0) != 0);
}

TEST_CASE("a borrower notices that loans were revoked, and its mapping lasts", "[cpu]") {
  Ends ends = each_lending_pipe();
  const Buffer bytes = noise(kKiB);
  const Loan loan = ends.near->lend(shared_file_of(bytes).get(), 0).value();
  const auto lent = ends.far->borrow(loan, kKiB).value_or_throw();
  CHECK(ends.far->loans_stand());
  SECTION("by a call") { ends.near->revoke_loans(); }
  SECTION("by the lender's end going") { ends.near = nullptr; }
  CHECK_FALSE(ends.far->loans_stand());
  ends.far = nullptr;
  CHECK(std::memcmp(lent.get(), bytes.data(), kKiB) == 0);
}

TEST_CASE("a loan of memory that is absent, too short or unsealed is refused", "[cpu]") {
  const Ends ends = each_lending_pipe();
  CHECK_FALSE(ends.far->borrow({.slot = 3}, 1).ok());
  CHECK_FALSE(ends.far->borrow({.slot = UINT32_MAX, .fresh = true}, 1).ok());
  CHECK_FALSE(ends.far->borrow(ends.near->lend(unsealed_file(kKiB).get(), 0).value(), 1).ok());

  const Loan loan = ends.near->lend(make_shared_file(kKiB).get(), 1).value();
  CHECK_FALSE(ends.far->borrow(loan, kKiB).ok());
  CHECK_FALSE(ends.far->borrow({loan.slot, false, 1}, SIZE_MAX).ok());
  CHECK_FALSE(ends.far->borrow({loan.slot, false, UINT64_MAX}, 2).ok());
  CHECK(ends.far->borrow({loan.slot, false, 1}, kKiB - 1).ok());
}

TEST_CASE("rings in a file that is unsealed or of a bad size are refused", "[cpu]") {
  const auto accepts = [](const Descriptor& file) {
    auto [dialler, acceptor] = unix_sockets();
    REQUIRE(send_with_file(dialler.get(), std::string_view("opchain1"), file.get()) > 0);
    return accept_pipe(std::move(acceptor), Channel::kTcp).ok();
  };
  CHECK(accepts(make_shared_file(Rings::file_bytes(kRingBytes))));
  CHECK_FALSE(accepts(unsealed_file(Rings::file_bytes(kRingBytes))));
  CHECK_FALSE(accepts(unix_sockets().first));
  for (const std::size_t bytes : {0UL, 1UL, Rings::file_bytes(0), Rings::file_bytes(kGiB)}) {
    CHECK_FALSE(accepts(make_shared_file(bytes)));
  }
}

TEST_CASE("a peer that corrupts the counts of its rings makes calls fail, and nothing worse",
          "[cpu]") {
  auto [own, peer] = unix_sockets();
  const Descriptor file = make_shared_file(Rings::file_bytes(kRingBytes));
  const auto pipe = make_shared_pipe(std::move(own), file, GENERATE(true, false)).value_or_throw();
  const Mapping memory = map_shared_file(file, true).value_or_throw();
  const std::span header(reinterpret_cast<std::uint64_t*>(memory.data.get()),
                         Rings::file_bytes(0) / sizeof(std::uint64_t));
  Buffer buffer(4 * kRingBytes);

  // Counts near the true ones may pass for them.
  std::mt19937_64 random(1);
  std::size_t read = 0, written = 0;
  for (int round = 0; round < 500; ++round) {
    const std::size_t near = round % 2 == 0 ? read : written;
    std::ranges::fill(header, near + (random() % (4 * kRingBytes)) - (2 * kRingBytes));
    const Result<std::size_t> count =
        round % 2 == 0 ? pipe->read(buffer) : pipe->write(Bytes(buffer));
    if (!count.ok()) continue;
    REQUIRE(*count <= kRingBytes);
    (round % 2 == 0 ? read : written) += *count;
  }
  std::ranges::fill(header, GENERATE(std::uint64_t{1} << 40, std::uint64_t{1} << 63));
  CHECK(comes_to_fail(*pipe, true));
  CHECK(comes_to_fail(*pipe, false));
}

}  // namespace
}  // namespace opchain::testing
