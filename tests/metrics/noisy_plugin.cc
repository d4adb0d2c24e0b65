// A plugin that writes to standard error in each usual way, and then ends the worker on the spot.
#include <opchain/plugin.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <string>

const opchain_plugin* opchain_get_plugin() {
  std::fprintf(stderr, "one\n\ntwo, in %d", 2);
  std::fputs(" pieces\n", stderr);
  std::cerr << "\"\\\x1b[2J\xff" << '\0' << "é" << '\n';
  std::clog << std::string(20'000, 'a') << '\n';
  std::fputs("last words\n", stderr);
  std::_Exit(3);
}
