// The workers that a command is aimed at.
#pragma once

#include <future>
#include <list>
#include <set>
#include <type_traits>
#include <vector>

#include "client/ctl/admin_client.h"
#include "client/ctl/commands.h"

namespace opchain::ctl {

template <class Response>
struct Answer {
  std::string address;
  Result<Response> response;
};

// Tells when one worker has been given under several addresses.
class Incarnations {
 public:
  // 0 stands for a worker that hasn't said.
  bool is_repeat(std::uint64_t incarnation) {
    return incarnation != 0 && !seen_.insert(incarnation).second;
  }

 private:
  std::set<std::uint64_t> seen_;
};

class Workers {
 public:
  explicit Workers(const GlobalOptions& options);

  const std::list<AdminClient>& all() const { return clients_; }

  // For a command about one object or session. Names and numbers mean different things on
  // different workers, so this throws if there are several.
  const AdminClient& only() const;

  // Asks all at once, so that the slowest sets the time. Failures also go to `printer`. The first
  // call finds out which addresses lead to one worker, and keeps only the first of those for good.
  template <class Ask, class Response = std::invoke_result_t<Ask, const AdminClient&>>
  std::vector<Answer<Response>> ask_all(Printer& printer, const Ask& ask) {
    const bool identify = !std::exchange(identified_, true) && clients_.size() > 1;
    std::vector<std::uint64_t> incarnations(clients_.size());
    const auto ask_one = [&](const AdminClient& client, std::size_t n) -> Result<Response> {
      try {
        if (identify) incarnations[n] = client.status().incarnation();
        return std::invoke(ask, client);
      } catch (const Error& error) {
        return Status(error);
      }
    };
    std::vector<std::future<Result<Response>>> pending;
    pending.reserve(clients_.size());
    for (const AdminClient& client : clients_) {
      pending.push_back(std::async(std::launch::async, ask_one, std::cref(client), pending.size()));
    }

    std::vector<Answer<Response>> answers;
    Incarnations seen;
    auto client = clients_.begin();
    for (std::size_t n = 0; n < pending.size(); ++n) {
      Result<Response> response = pending[n].get();
      if (seen.is_repeat(incarnations[n])) {
        client = clients_.erase(client);
        continue;
      }
      if (!response.ok()) printer.error(response.status(), client->address());
      answers.push_back({client++->address(), std::move(response)});
    }
    return answers;
  }

  // Says which worker a record is from. People see it only if there is a choice.
  Field address_field(const std::string& address) const;

 private:
  std::list<AdminClient> clients_;
  bool identified_ = false;
};

}  // namespace opchain::ctl
