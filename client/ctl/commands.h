// The commands, apart from how they are typed. Each throws Error if it can't go on.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "client/ctl/printer.h"

namespace opchain::ctl {

inline constexpr std::chrono::seconds kDefaultTimeout{10};

struct GlobalOptions {
  std::vector<std::string> workers;
  std::string token_file;
  std::chrono::milliseconds timeout = kDefaultTimeout;
  bool json = false;
};

// A published object by its name, or else a session's by the session's number and an id.
struct ObjectOptions {
  std::string name;
  std::uint64_t session = 0;
  std::uint64_t id = 0;
};

struct ListOptions {
  std::uint64_t session = 0;
  bool published_only = false;
  std::uint64_t limit = 0;
};

struct FileOptions {
  std::string path;
  std::string tensor;  // Its name within a safetensors file.
};

// status.cc
void show_status(const GlobalOptions& global, Printer& printer);

// object.cc
void list_objects(const GlobalOptions& global, const ListOptions& list, Printer& printer);
void inspect_object(const GlobalOptions& global, const ObjectOptions& object, Printer& printer);
void get_object(const GlobalOptions& global, const ObjectOptions& object, const FileOptions& file,
                Printer& printer);
void put_object(const GlobalOptions& global, const FileOptions& file, std::string name,
                Printer& printer);
void remove_object(const GlobalOptions& global, const std::string& name, Printer& printer);

// session.cc
void list_sessions(const GlobalOptions& global, Printer& printer);
void close_session(const GlobalOptions& global, std::uint64_t number, Printer& printer);

}  // namespace opchain::ctl
