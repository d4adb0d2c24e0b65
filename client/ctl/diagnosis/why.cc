// opchainctl why
#include <absl/strings/ascii.h>

#include <algorithm>
#include <map>

#include "client/ctl/diagnosis/requests.h"
#include "client/ctl/diagnosis/wait_graph.h"
#include "client/ctl/records.h"
#include "client/ctl/workers.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

using Lines = std::vector<std::string>;

// People see so many causes of a job, and steps at each end of a path. JSON has them all.
constexpr std::size_t kShownCauses = 5;
constexpr std::size_t kShownSteps = 4;
// Work that has lasted less is a job's ordinary progress.
constexpr std::uint64_t kBriefMs = 1000;

struct Job {
  const v1::ClientInfo* client = nullptr;
  std::uint64_t ops = 0;
  std::uint64_t unlisted = 0;
  std::uint64_t idle_ms = UINT64_MAX;
  bool disconnected = false;
  std::vector<Finding> findings = {};
};

Snapshot take_snapshot(const GlobalOptions& global, const std::string& job, Printer& printer) {
  Workers workers(global);
  v1::ListWaitsRequest request;
  request.set_job(job);
  const auto begin = std::chrono::steady_clock::now();
  const auto timed = [&](const AdminClient& worker) {
    v1::ListWaitsResponse waits = ask(worker, request);
    const auto elapsed = std::chrono::steady_clock::now() - begin;
    return std::pair(std::move(waits), std::chrono::ceil<std::chrono::milliseconds>(elapsed));
  };

  Snapshot snapshot;
  for (auto& [address, answer] : workers.ask_all(printer, timed)) {
    if (!answer.ok()) {
      snapshot.unanswered.push_back(address);
      continue;
    }
    auto& [waits, elapsed] = *answer;
    snapshot.window_ms = std::max<std::uint64_t>(snapshot.window_ms, elapsed.count());
    snapshot.workers.push_back({{waits.worker(), address}, std::move(waits)});
  }
  mark_shared_names(snapshot.workers);
  return snapshot;
}

// What is stuck comes before what is only slow, and the oldest first.
auto urgency(const Finding& finding) {
  return std::pair(finding.cause.kind, ~finding.cause.age_ms);
}

std::vector<Job> group_by_job(const Snapshot& snapshot) {
  std::map<std::string, Job> by_key;
  for (const WorkerWaits& worker : snapshot.workers) {
    for (const v1::SessionWaits& session : worker.answer.sessions()) {
      Job& job = by_key[job_key({&worker, &session})];
      job.client = &session.client();
      for (const v1::Wait& wait : session.waits()) job.ops += wait.ops();
      job.unlisted += session.unlisted();
      job.idle_ms = std::min(job.idle_ms, session.idle_ms());
      job.disconnected |= session.disconnected();
    }
  }
  for (Finding& finding : find_causes(snapshot)) {
    by_key.at(job_key(finding.path.back())).findings.push_back(std::move(finding));
  }
  std::vector<Job> jobs;
  for (auto& [key, job] : by_key) {
    std::ranges::stable_sort(job.findings, {}, urgency);
    jobs.push_back(std::move(job));
  }
  std::ranges::stable_sort(jobs, {}, [](const Job& job) {
    return std::pair(job.findings.empty(), job.findings.empty()
                                               ? std::pair(Cause::kRunning, job.idle_ms)
                                               : urgency(job.findings.front()));
  });
  return jobs;
}

Value describe(const Site& step) {
  return {Record{{"worker", "", text_value(step.worker->who.name)},
                 {"address", "", text_value(step.worker->who.address)},
                 {"session", "", count_value(step.session->number())},
                 {"device", "", text_value(step.wait->device())},
                 {"op", "", text_value(step.wait->op())},
                 {"state", "", text_value(predicate_of(*step.wait))},
                 {"age_ms", "", duration_value(step.wait->age_ms())},
                 {"queued_behind", "", count_value(step.wait->ops() - 1)}}};
}

Value describe(const Finding& finding) {
  Value::List path;
  for (const Site& step : finding.path) path.push_back(describe(step));
  const Cause& cause = finding.cause;
  return {Record{{"cause", "", text_value(std::string(to_string(cause.kind)))},
                 {"age_ms", "", duration_value(cause.age_ms)},
                 {"message", "", text_value(cause.sentence)},
                 {"ops", "", count_value(finding.ops)}} +
          cause.facts + Record{{"path", "", {std::move(path)}}}};
}

Value describe(const Job& job) {
  Value::List causes;
  for (const Finding& finding : job.findings) causes.push_back(describe(finding));
  return {Record{{"job", "", job_value(*job.client)},
                 {"ops", "", count_value(job.ops)},
                 {"unlisted_waits", "", count_value(job.unlisted)},
                 {"idle_ms", "", duration_value(job.idle_ms)},
                 {"disconnected", "", flag_value(job.disconnected)},
                 {"causes", "", {std::move(causes)}}}};
}

bool is_progress(const Finding& finding) {
  return finding.cause.kind == Cause::kRunning && finding.cause.age_ms < kBriefMs;
}

void add_lines(const Finding& finding, Lines& lines) {
  std::string title(to_string(finding.cause.kind));
  std::ranges::replace(title, '_', ' ');
  lines.push_back(fmt::format("  {} ({}): {}", absl::AsciiStrToUpper(title),
                              duration_value(finding.cause.age_ms).text, finding.cause.sentence));
  if (is_progress(finding) || (finding.ops == 1 && finding.cause.kind == Cause::kRunning)) return;

  lines.push_back(fmt::format("    {} affected:", counted(finding.ops, "op")));
  const std::vector<Site>& path = finding.path;
  for (std::size_t n = 0; n < path.size(); ++n) {
    if (n == kShownSteps && path.size() > (2 * kShownSteps) + 1) {
      n = path.size() - kShownSteps;
      lines.push_back(fmt::format("      ... {} more steps", n - kShownSteps));
    }
    const v1::Wait& wait = *path[n].wait;
    lines.push_back(
        fmt::format("      {}: {} {}{}", path[n].worker->who.label(), wait.op(), predicate_of(wait),
                    wait.ops() > 1 ? fmt::format(", with {} behind it", wait.ops() - 1) : ""));
  }
}

void add_lines(const Job& job, Lines& lines) {
  const std::string name = job_value(*job.client).text;
  if (job.ops + job.unlisted == 0) {
    lines.push_back(fmt::format("Job {} has nothing queued. Its client {}has sent no op for {}.",
                                name, job.disconnected ? "is disconnected, and " : "",
                                duration_value(job.idle_ms).text));
    return;
  }
  const bool moves = job.unlisted == 0 && std::ranges::all_of(job.findings, is_progress);
  lines.push_back(fmt::format("Job {} has {} unfinished{}.", name, counted(job.ops, "op"),
                              moves ? ", and is making progress" : ""));
  const std::size_t shown = std::min(job.findings.size(), kShownCauses);
  for (const Finding& finding : std::span(job.findings).first(shown)) add_lines(finding, lines);
  if (shown < job.findings.size()) {
    lines.push_back(fmt::format("  --json shows {} more.", job.findings.size() - shown));
  }
  if (job.unlisted > 0) {
    lines.push_back(fmt::format("  Its workers have left out {} more waits.", job.unlisted));
  }
}

}  // namespace

void explain_waits(const GlobalOptions& global, const WhyOptions& why, Printer& printer) {
  const Snapshot snapshot = take_snapshot(global, why.job, printer);
  const std::vector<Job> jobs = group_by_job(snapshot);
  const bool complete = snapshot.unanswered.empty();
  if (jobs.empty() && !why.job.empty() && complete) {
    throw Error(ErrorCode::kNotFound, fmt::format("there is no job {}", quote(why.job)));
  }

  Lines lines;
  const auto is_busy = [](const Job& job) { return job.ops + job.unlisted > 0; };
  if (std::ranges::none_of(jobs, is_busy) && !snapshot.workers.empty()) {
    lines.emplace_back(complete ? "Nothing waits." : "Nothing waits on the workers that answered.");
  }
  Value::List described;
  for (std::size_t n = 0; n < jobs.size(); ++n) {
    if (n > 0 && (is_busy(jobs[n - 1]) || is_busy(jobs[n]))) lines.emplace_back();
    add_lines(jobs[n], lines);
    described.push_back(describe(jobs[n]));
  }
  printer.lines("jobs", {std::move(described)}, lines);
}

}  // namespace opchain::ctl
