// A folder for `opchainctl credentials create` to fill.
#pragma once

#include <catch2/catch.hpp>

#include "tests/support/built.h"
#include "tests/support/process.h"

namespace opchain::testing {

struct CredentialsFolder {
  using Words = std::vector<std::string>;

  // `shell` runs first, in the shell that the command then replaces.
  Words command(const Words& arguments, const std::string& shell = ":") const {
    Words all = {
        "sh",     "-c", shell + "; exec \"$@\"", "sh", built("bin/opchainctl"), "credentials",
        "create", root};
    all.insert(all.end(), arguments.begin(), arguments.end());
    return all;
  }

  // It must succeed. Returns the output.
  std::string create(const Words& arguments, const std::string& shell = ":") const {
    const Finished done = run(command(arguments, shell));
    INFO(done.err);
    REQUIRE(done.status == 0);
    return done.out;
  }

  std::string read(const std::string& file) const { return scratch.read("cluster/" + file); }
  void write(const std::string& file, const std::string& text) const {
    scratch.write("cluster/" + file, text);
  }
  std::string token_of(const std::string& user) const {
    const std::string line = read("users/" + user + "/token");
    REQUIRE(line.size() == 33);
    return line.substr(0, 32);
  }

  Scratch scratch;
  std::filesystem::path root = scratch / "cluster";
};

}  // namespace opchain::testing
