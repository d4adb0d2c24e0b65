#include "tests/ctl/ctl.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "tests/support/built.h"

namespace opchain::testing {

Words ctl_command(Words words) {
  words.insert(words.begin(), built("bin/opchainctl"));
  return words;
}

Words ctl_command(const WorkerProcess& worker, const Words& words) {
  Words all = ctl_command({"--worker", worker.address(), "--token-file", worker.token_file()});
  all.insert(all.end(), words.begin(), words.end());
  return all;
}

Words also(const WorkerProcess& other, Words words) {
  words.insert(words.begin(), {"--worker", other.address()});
  return words;
}

std::string ctl_text(const WorkerProcess& worker, const Words& words) {
  const Finished finished = ctl(worker, words);
  CAPTURE(words, finished.err);
  REQUIRE(finished.err.empty());
  REQUIRE(finished.status == 0);
  return finished.out;
}

Json ctl_json(const WorkerProcess& worker, Words words) {
  words.insert(words.begin(), "--json");
  Json document = Json::parse(ctl_text(worker, words));
  REQUIRE(document.at("errors") == Json::array());
  return document;
}

void check_exit(const Finished& finished, int status, const std::string& reason) {
  CAPTURE(finished.err);
  CHECK(finished.status == status);
  CHECK_THAT(finished.err, Catch::Contains(reason));
}

Json column(const Json& records, const std::string& key) {
  Json values = Json::array();
  for (const Json& record : records) values.push_back(record.at(key));
  return values;
}

Cluster start_job(const std::string& name, const std::vector<const WorkerProcess*>& workers) {
  Words addresses;
  for (const WorkerProcess* worker : workers) addresses.push_back(worker->address());
  ConnectOptions options = workers.at(0)->options();
  options.job_name = name;
  return connect(addresses, options);
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines = absl::StrSplit(text, '\n', absl::SkipEmpty());
  for (std::string& line : lines) absl::RemoveExtraAsciiWhitespace(&line);
  return lines;
}

}  // namespace opchain::testing
