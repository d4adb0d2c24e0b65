#include "core/system/address.h"

#include <sys/stat.h>
#include <unistd.h>

#include <catch2/catch.hpp>

#include "core/system/environment.h"
#include "tests/support/scratch.h"
#include "tests/unit/system/results.h"
#include "tests/unit/system/scoped_variable.h"

namespace opchain::testing {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

std::string normal(std::string_view text) { return to_string(value_of(parse_address(text))); }

// Moves the default address into a scratch folder.
struct Undirected {
  Scratch scratch;
  ScopedVariable temporary{"TMPDIR", scratch.path()};
  ScopedVariable workers{"OPCHAIN_WORKERS", ""};
  fs::path folder = fs::path(default_address().path).parent_path();
};

TEST_CASE("an address reads back as it is shown") {
  for (const std::string text :
       {"node-1.example:80", "127.0.0.1:0", "[::1]:65535", "[fe80::1%eth0]:1", "unix:/a b/c:1",
        "node1@10.0.0.1:1", "a.b@[::1]:1", "unix:/a@b", "all:7470"}) {
    CHECK(normal(text) == text);
  }
}

TEST_CASE("an address gets the default port or an absolute path") {
  CHECK(normal("node1") == "node1:7470");
  CHECK(normal("[::1]") == "[::1]:7470");
  CHECK(normal("unix:w.sock") == "unix:" + (fs::current_path() / "w.sock").native());
  CHECK(normal("unix:///run/w.sock") == "unix:/run/w.sock");
}

TEST_CASE("a malformed address is refused with its fault") {
  const std::pair<std::string, const char*> cases[] = {
      {"", "needs a host"},
      {":7470", "needs a host"},
      {"7470", "needs a host"},
      {"010.0.0.1", "needs a host"},
      {"a b:1", "needs a host"},
      {"node:", "the port"},
      {"node:65536", "the port"},
      {"node:-1", "the port"},
      {"[::1]7470", "the port"},
      {"::1", "in brackets"},
      {"[node]:1", "brackets"},
      {"[::1", "brackets"},
      {"http://node:1", "scheme"},
      {"/run/w.sock", "unix:PATH"},
      {"a:1,b:1", "on its own"},
      {"unix:", "file name"},
      {"@node:1", "before the @"},
      {"a b@node", "before the @"},
      {"a@", "needs a host"},
      {"a@b@c", "needs a host"},
      {"all:nodes", "one worker"},
      {"unix:/a\nb", "printable"},
      {"unix:/" + std::string(107, 'x'), "108 bytes"}};
  for (const auto& [text, fault] : cases)
    CHECK_THAT(error_of(parse_address(text)), Contains(fault));
}

TEST_CASE("a name is kept apart from the host that is dialled") {
  const Address address = value_of(parse_address("node1@10.0.0.1"));
  CHECK(address == Address{"", "10.0.0.1", 7470, "node1"});
  CHECK(to_string(bulk_address(address)) == "node1@10.0.0.1:7471");
  CHECK(to_string(without_name(address)) == "10.0.0.1:7470");
}

TEST_CASE("all: is a prefix unless a port follows it") {
  CHECK(value_of(resolve_workers({"all", "all:1"})) ==
        std::vector<Address>{{"", "all"}, {"", "all", 1}});
  CHECK(value_of(parse_all_workers("all:all")) == Address{"", "all", 7470, "all"});
  CHECK(value_of(parse_all_workers("all:a@b:1")) == Address{"", "b", 1, "a"});
  CHECK_THAT(error_of(resolve_workers({"all:b:x"})), Contains("all:b:x") && Contains("the port"));
  CHECK_THAT(error_of(resolve_workers({"all:[::1]"})), Contains("followed by a name"));
}

TEST_CASE("the default address needs no environment") {
  const ScopedVariable temporary("TMPDIR", "");
  CHECK(default_address().path == fmt::format("/tmp/opchain-{}/worker.sock", ::geteuid()));
}

TEST_CASE_METHOD(Undirected, "given workers override OPCHAIN_WORKERS") {
  const ScopedVariable listed("OPCHAIN_WORKERS", "a:1, b,");
  CHECK(value_of(resolve_workers({})) == std::vector<Address>{{"", "a", 1}, {"", "b"}});
  CHECK(value_of(resolve_workers({"c"})) == std::vector<Address>{{"", "c"}});
  CHECK_FALSE(fs::exists(folder));

  const ScopedVariable wrong("OPCHAIN_WORKERS", "a:x");
  CHECK_THAT(error_of(resolve_workers({})), Contains("OPCHAIN_WORKERS: \"a:x\""));
}

TEST_CASE_METHOD(Undirected, "a client claims the default folder before it dials") {
  CHECK(value_of(resolve_workers({})) == std::vector{default_address()});
  CHECK(fs::status(folder).permissions() == fs::perms::owner_all);
  CHECK(resolve_workers({}).ok());
}

TEST_CASE_METHOD(Undirected, "a default folder that someone else could control is refused") {
  SECTION("open to others") {
    fs::create_directory(folder);
    fs::permissions(folder, fs::perms::all);
  }
  SECTION("a link to a private folder") { fs::create_directory_symlink(scratch.path(), folder); }
  if (::geteuid() == 0) {
    SECTION("another user's") {
      REQUIRE(::mkdir(folder.c_str(), S_IRWXU) == 0);
      REQUIRE(::chown(folder.c_str(), 1, 1) == 0);
    }
  }
  CHECK_THAT(error_of(resolve_workers({})), Contains("unsafe") && Contains(folder.native()));
}

}  // namespace
}  // namespace opchain::testing
