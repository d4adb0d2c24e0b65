// The workers that a command is aimed at.
#pragma once

#include <future>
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

class Workers {
 public:
  explicit Workers(const GlobalOptions& options);

  const std::vector<AdminClient>& all() const { return clients_; }

  // For a command about one object or session. Names and numbers mean different things on
  // different workers, so this throws if there are several.
  const AdminClient& only() const;

  // Asks all at once, so that the slowest sets the time. Failures also go to `printer`.
  template <class Ask, class Response = std::invoke_result_t<Ask, const AdminClient&>>
  std::vector<Answer<Response>> ask_all(Printer& printer, const Ask& ask) const {
    std::vector<std::future<Response>> pending;
    pending.reserve(clients_.size());
    for (const AdminClient& client : clients_) {
      pending.push_back(std::async(std::launch::async, ask, std::cref(client)));
    }
    std::vector<Answer<Response>> answers;
    for (std::size_t i = 0; i < clients_.size(); ++i) {
      const std::string& address = clients_[i].address();
      try {
        answers.push_back({address, pending[i].get()});
      } catch (const Error& error) {
        printer.error(Status(error), address);
        answers.push_back({address, Status(error)});
      }
    }
    return answers;
  }

  // Says which worker a record is from. People see it only if there is a choice.
  Field address_field(const std::string& address) const;

 private:
  std::vector<AdminClient> clients_;
};

}  // namespace opchain::ctl
