// Runs the real opchainctl.
#pragma once

#include <catch2/catch.hpp>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tests/support/worker_process.h"

namespace opchain::testing {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

// The program, followed by `words`.
Words ctl_command(Words words);
// The same, aimed at `worker` with its token.
Words ctl_command(const WorkerProcess& worker, const Words& words);

// `words`, with --worker before them. The workers of a test share their token.
Words also(const WorkerProcess& other, Words words);

inline Finished ctl(const Words& words) { return run(ctl_command(words)); }
inline Finished ctl(const WorkerProcess& worker, const Words& words) {
  return run(ctl_command(worker, words));
}

// These two require success, and nothing on stderr.
std::string ctl_text(const WorkerProcess& worker, const Words& words);
Json ctl_json(const WorkerProcess& worker, Words words);

// The run ended with `status`, and said `reason` on stderr.
void check_exit(const Finished& finished, int status, const std::string& reason);

// That key of each record.
Json column(const Json& records, const std::string& key);

// A client of the workers, under that job name.
Cluster start_job(const std::string& name, const std::vector<const WorkerProcess*>& workers);

// The lines of `text`, each with its runs of spaces shortened to one.
std::vector<std::string> lines_of(const std::string& text);

}  // namespace opchain::testing
