// Runs opchainctl on all the workers of a test.
#pragma once

#include "tests/cluster/raw_session.h"
#include "tests/ctl/ctl.h"

// The whole command line.
inline Words on_all(const TestCluster& test, Words words) {
  for (const auto& worker : std::span(test.workers).subspan(1)) words = also(*worker, words);
  return ctl_command(*test.workers[0], words);
}

// Two workers of one name, and a job on both.
struct Namesakes {
  Words command(const Words& words) const { return ctl_command(first, also(second, words)); }

  WorkerProcess first;
  WorkerProcess second;
  oc::Cluster job = start_job("twins", {&first, &second});
};

// A worker that also takes the client tokens of alice and bob, which are in files of those names.
struct SharedWorker {
  static constexpr char kAlice[] = "the-token-of-alice-in-tests";
  static constexpr char kBob[] = "the-token-of-bob-in-tests";

  Words as(const std::string& name, Words words) const {
    words.insert(words.begin(), {"--worker", worker.address(), "--token-file", files / name});
    return ctl_command(words);
  }
  oc::Cluster connect(const std::string& name) const {
    return oc::connect({worker.address()}, {.token_file = files / name, .job_name = name});
  }

  std::string write_tokens() const {
    files.write("alice", kAlice);
    files.write("bob", kBob);
    return files.write("tokens.yaml",
                       std::string("alice: {token: ") + kAlice + "}\nbob: {token: " + kBob + "}\n");
  }

  Scratch files;
  WorkerProcess worker{{.flags = {"--named-tokens=" + write_tokens(), "--memory-limit=64MiB"}}};
};
