// opchainctl drain
#include <thread>

#include "client/ctl/commands.h"
#include "client/ctl/last_words.h"
#include "client/ctl/records.h"
#include "client/ctl/workers.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollInterval{200};
// Progress is told when the number of sessions changes, and otherwise this often.
constexpr std::chrono::seconds kReminderInterval{30};

std::string what_is_left(const v1::WorkerStatus& status) {
  const v1::DrainState& drain = status.drain();
  return fmt::format("{} left, {}", counted(status.sessions(), "session"),
                     drain.has_left_ms() ? "to be closed in " + duration_value(drain.left_ms()).text
                                         : "with no deadline");
}

std::string warn_of_published(const v1::WorkerStatus& status) {
  return fmt::format("A restart would lose {}: see `opchainctl object list --published`.",
                     counted(status.published(), "published object"));
}

void tell(const std::string& progress) { fmt::print(stderr, "{}\n", printable(progress)); }

v1::WorkerStatus wait_until_empty(const AdminClient& worker, v1::WorkerStatus status) {
  const LastWords farewell(
      STDERR_FILENO,
      fmt::format("\nStopped waiting. Worker {} is still draining{}. `opchainctl drain` waits "
                  "again, and `opchainctl drain --undo` lets it take sessions.\n",
                  printable(worker.address()),
                  status.drain().has_left_ms() ? ", and its deadline stands" : ""));
  // While there is time to save them.
  if (status.published() > 0) tell(warn_of_published(status));

  const std::uint64_t incarnation = status.incarnation();
  std::uint64_t told_sessions = 0;
  steady_clock::time_point told_at;
  while (status.sessions() > 0 && status.drain().draining()) {
    if (status.sessions() != told_sessions || steady_clock::now() >= told_at + kReminderInterval) {
      tell(fmt::format("Draining {}: {}.", worker.address(), what_is_left(status)));
      told_sessions = status.sessions();
      told_at = steady_clock::now();
    }
    std::this_thread::sleep_for(kPollInterval);
    status = worker.status();
    if (status.incarnation() != incarnation) {
      throw Error(ErrorCode::kWorkerRestarted,
                  fmt::format("worker {} has restarted, which ended the drain", worker.address()));
    }
  }
  return status;
}

std::vector<std::string> outcome(const std::string& address, const v1::WorkerStatus& status) {
  if (!status.drain().draining()) {
    return {fmt::format("Worker {} is {}.", address, state_of(status))};
  }
  std::vector<std::string> lines = {
      status.sessions() == 0
          ? fmt::format("Worker {} is drained: it has no sessions, and takes none.", address)
          : fmt::format("Worker {} is draining: {}.", address, what_is_left(status))};
  if (status.published() > 0) lines.push_back(warn_of_published(status));
  return lines;
}

}  // namespace

void drain_worker(const GlobalOptions& global, const DrainOptions& drain, Printer& printer) {
  const Workers workers(global);
  const AdminClient& worker = workers.only();
  v1::DrainRequest request;
  request.set_undo(drain.undo);
  // A request replaces the deadline, and one who only comes back to wait doesn't mean to lift it.
  v1::WorkerStatus status = worker.status();
  if (drain.deadline) {
    request.set_deadline_ms(drain.deadline->count());
  } else if (status.drain().has_left_ms()) {
    request.set_deadline_ms(status.drain().left_ms());
  }
  worker.drain(request);

  status = worker.status();
  if (!drain.undo && !drain.no_wait && status.sessions() > 0) {
    status = wait_until_empty(worker, std::move(status));
  }
  if (!drain.undo && !status.drain().draining()) {
    throw Error(ErrorCode::kCancelled,
                fmt::format("someone has undone the drain of worker {}", worker.address()));
  }
  printer.lines("worker",
                {Record{workers.address_field(worker.address()),
                        {"state", "", text_value(state_of(status))},
                        {"sessions", "", count_value(status.sessions())},
                        {"published", "", count_value(status.published())}} +
                 describe(status.drain())},
                outcome(worker.address(), status));
}

}  // namespace opchain::ctl
