// opchainctl job list|close
#include "client/ctl/job.h"

#include <algorithm>
#include <map>
#include <set>

#include "client/ctl/records.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

Value names_value(const std::set<std::string>& names) {
  Value::List items;
  for (const std::string& name : names) items.push_back(name_value(name));
  return list_value(std::move(items));
}

Job find_job(std::vector<Job> jobs, const std::string& id_or_name, bool all_answered) {
  const auto has_id = [&](const Job& job) { return job.client().job_id() == id_or_name; };
  if (const auto job = std::ranges::find_if(jobs, has_id); job != jobs.end()) return *job;

  std::erase_if(jobs, [&](const Job& job) { return job.client().job_name() != id_or_name; });
  if (jobs.size() == 1) return jobs.front();
  if (jobs.empty()) {
    throw failure(ErrorCode::kNotFound, "there is no job {}{}", quote(id_or_name),
                  all_answered ? "" : " on the workers that answered")
        .error();
  }
  Value::List ids;
  for (const Job& job : jobs) ids.push_back(name_value(job.client().job_id()));
  throw invalid("{} jobs are called {}: give one of the ids {}", jobs.size(), quote(id_or_name),
                list_value(ids).text)
      .error();
}

// Returns the numbers of the job's sessions on that worker, which are all gone now.
std::vector<std::uint64_t> end_sessions(const Job& job, const AdminClient& worker) {
  std::vector<std::uint64_t> numbers;
  for (const auto& [address, info] : job.sessions) {
    if (address != worker.address()) continue;
    try {
      worker.end_session(info.number());
    } catch (const Error& error) {
      // A client that loses one session often leaves, and closes the rest itself.
      if (error.code() != ErrorCode::kNotFound) throw;
    }
    numbers.push_back(info.number());
  }
  return numbers;
}

}  // namespace

std::uint64_t Job::total(std::uint64_t (v1::SessionInfo::*figure)() const) const {
  std::uint64_t sum = 0;
  for (const Session& session : sessions) sum += (session.info.*figure)();
  return sum;
}

std::vector<Job> group_by_job(const std::vector<Answer<v1::ListSessionsResponse>>& answers) {
  std::vector<Job> jobs;
  std::map<std::string, std::size_t> places;
  for (const auto& [address, response] : answers) {
    if (!response.ok()) continue;
    for (const v1::SessionInfo& info : response->sessions()) {
      const std::string& id = info.client().job_id();
      const std::size_t place =
          id.empty() ? jobs.size() : places.emplace(id, jobs.size()).first->second;
      if (place == jobs.size()) jobs.emplace_back();
      jobs[place].sessions.push_back({address, info});
    }
  }
  std::ranges::stable_sort(jobs, {}, [](const Job& job) {
    return std::tie(job.client().job_name(), job.client().job_id());
  });
  return jobs;
}

Record describe(const Job& job) {
  std::set<std::string> owners;
  std::set<std::string> addresses;
  std::uint64_t age_ms = 0;
  for (const auto& [address, info] : job.sessions) {
    if (!info.owner().empty()) owners.insert(info.owner());
    addresses.insert(address);
    age_ms = std::max(age_ms, info.age_ms());
  }
  Value workers = names_value(addresses);
  workers.text = std::to_string(addresses.size());
  const v1::ClientInfo& client = job.client();
  return {
      {"job_id", "Job", name_value(client.job_id())},
      {"job_name", "Name", name_value(client.job_name())},
      {"owners", "Owner", owners.empty() ? Value{Value::List()} : names_value(owners)},
      {"workers", "Workers", std::move(workers)},
      {"sessions", "", count_value(job.sessions.size()), Shown::kInJson},
      {"age_ms", "Age", duration_value(age_ms)},
      {"objects", "Objects", count_value(job.total(&v1::SessionInfo::objects))},
      {"queued_ops", "Queued", count_value(job.total(&v1::SessionInfo::queued_ops))},
      {"used_bytes", "Used", bytes_value(job.total(&v1::SessionInfo::used_bytes))},
      {"host", "Host", name_value(client.host())},
      {"pid", "Pid", client.pid() > 0 ? count_value(client.pid()) : Value{}},
  };
}

void list_jobs(const GlobalOptions& global, Printer& printer) {
  Workers workers(global);
  std::vector<Record> rows;
  for (const Job& job : group_by_job(workers.ask_all(printer, &AdminClient::list_sessions))) {
    rows.push_back(describe(job));
  }
  printer.table("jobs", std::move(rows), "No jobs.");
}

void close_job(const GlobalOptions& global, const std::string& id_or_name, Printer& printer) {
  Workers workers(global);
  const auto lists = workers.ask_all(printer, &AdminClient::list_sessions);
  const bool all_answered =
      std::ranges::all_of(lists, [](auto& list) { return list.response.ok(); });
  const Job job = find_job(group_by_job(lists), id_or_name, all_answered);
  const auto endings = workers.ask_all(
      printer, [&](const AdminClient& worker) { return end_sessions(job, worker); });

  Value::List closed;
  Value::List unreached;
  for (std::size_t i = 0; i < endings.size(); ++i) {
    const auto& [address, numbers] = endings[i];
    if (!lists[i].response.ok() || !numbers.ok()) {
      unreached.push_back(text_value(address));
      continue;
    }
    for (const std::uint64_t number : *numbers) {
      closed.push_back(
          {Record{workers.address_field(address), {"session", "", count_value(number)}}});
    }
  }
  const Value id = name_value(job.client().job_id());
  const Value name = name_value(job.client().job_name());
  std::vector<std::string> lines = {fmt::format(
      "Closed {} of job {} ({}).", counted(closed.size(), "session"), id.text, name.text)};
  if (!unreached.empty()) {
    lines.push_back(fmt::format("It may still be running on {}.", list_value(unreached).text));
  }
  printer.lines("job",
                {Record{{"job_id", "", id},
                        {"job_name", "", name},
                        {"closed", "", {closed}},
                        {"unreached", "", {unreached}}}},
                lines);
}

}  // namespace opchain::ctl
