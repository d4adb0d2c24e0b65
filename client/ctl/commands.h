// The commands, apart from how they are typed. Each throws Error if it can't go on.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/ctl/printer.h"

namespace opchain::ctl {

inline constexpr std::chrono::seconds kDefaultTimeout{10};

struct GlobalOptions {
  std::vector<std::string> workers;
  std::string token_file;
  std::string credentials;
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
  // Empty, or "size", "age", "holder" or "device".
  std::string sort = {};
  std::optional<std::uint64_t> larger_than_bytes = {};
  std::chrono::milliseconds older_than = {};
  std::string holder = {};
  std::string device = {};
};

struct TopOptions {
  std::chrono::milliseconds interval = std::chrono::seconds(1);
  std::uint64_t count = 0;  // Of frames. 0 is no end.
};

struct DrainOptions {
  std::optional<std::chrono::milliseconds> deadline;
  bool no_wait = false;
  bool undo = false;
};

struct FileOptions {
  std::string path;
  std::string tensor;  // Its name within a safetensors file.
};

struct WhyOptions {
  std::string job;  // An id or a name. Empty for all.
};

struct TraceOptions {
  std::string path;
  std::string job;
  // Ctrl-C ends it sooner, and keeps what it has.
  std::chrono::milliseconds duration = std::chrono::seconds(5);
};

struct CredentialsOptions {
  std::string folder;
  // NAME, or NAME=HOST,HOST,... with all the names and addresses that it is dialled by.
  std::vector<std::string> nodes;
  // NAME, or NAME=QUOTA.
  std::vector<std::string> clients;
  std::vector<std::string> admins;
  std::uint64_t days = 825;
};

// status.cc
// With `check`, a worker that isn't serving is an error.
void show_status(const GlobalOptions& global, bool check, Printer& printer);

// top.cc
void show_top(const GlobalOptions& global, const TopOptions& top, Printer& printer);

// drain.cc
void drain_worker(const GlobalOptions& global, const DrainOptions& drain, Printer& printer);

// object_list.cc
void list_objects(const GlobalOptions& global, const ListOptions& list, Printer& printer);

// object.cc
void inspect_object(const GlobalOptions& global, const ObjectOptions& object, Printer& printer);
void get_object(const GlobalOptions& global, const ObjectOptions& object, const FileOptions& file,
                Printer& printer);
void put_object(const GlobalOptions& global, const FileOptions& file, std::string name,
                Printer& printer);
void remove_object(const GlobalOptions& global, const std::string& name, Printer& printer);

// session.cc
void list_sessions(const GlobalOptions& global, Printer& printer);
void close_session(const GlobalOptions& global, std::uint64_t number, Printer& printer);

// job.cc
void list_jobs(const GlobalOptions& global, Printer& printer);
void close_job(const GlobalOptions& global, const std::string& id_or_name, Printer& printer);

// diagnosis/
void explain_waits(const GlobalOptions& global, const WhyOptions& why, Printer& printer);
void record_trace(const GlobalOptions& global, const TraceOptions& trace, Printer& printer);

// credentials/
void create_credentials(const CredentialsOptions& options, Printer& printer);

}  // namespace opchain::ctl
