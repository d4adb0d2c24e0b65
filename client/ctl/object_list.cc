// opchainctl object list
#include <absl/strings/ascii.h>

#include <algorithm>
#include <tuple>

#include "client/ctl/commands.h"
#include "client/ctl/records.h"
#include "client/ctl/workers.h"

namespace opchain::ctl {
namespace {

using Request = v1::ListObjectsRequest;

Request make_request(const ListOptions& list) {
  Request request;
  request.set_session(list.session);
  request.set_published_only(list.published_only);
  request.set_limit(list.limit);
  if (Request::Order order{};
      Request::Order_Parse("BY_" + absl::AsciiStrToUpper(list.sort), &order)) {
    request.set_order(order);
  }
  if (list.larger_than_bytes) {
    request.set_min_bytes(std::min(*list.larger_than_bytes, UINT64_MAX - 1) + 1);
  }
  request.set_min_age_ms(list.older_than.count());
  request.set_holder(list.holder);
  request.set_device(list.device);
  return request;
}

bool sorts_or_filters(const Request& request) {
  return request.order() != Request::BY_NAME || request.min_bytes() > 0 ||
         request.min_age_ms() > 0 || !request.holder().empty() || !request.device().empty();
}

// The order in which each worker has sent its own list.
bool precedes(Request::Order order, const v1::ObjectInfo& a, const v1::ObjectInfo& b) {
  switch (order) {
    case Request::BY_SIZE:
      return a.bytes() > b.bytes();
    case Request::BY_AGE:
      return a.age_ms() > b.age_ms();
    case Request::BY_HOLDER:
      return std::tie(a.holder().job_name(), a.holder().job_id()) <
             std::tie(b.holder().job_name(), b.holder().job_id());
    case Request::BY_DEVICE:
      return a.device() < b.device();
    default:
      return false;
  }
}

struct Entry {
  const std::string* address;
  const v1::ObjectInfo* info;
  // Whether it is the last that its worker sent, of more that matched.
  bool more_unseen;
};

// Leaves the start of the list that one worker with all the objects would have sent.
void merge(std::vector<Entry>& entries, const Request& request) {
  std::ranges::stable_sort(entries, [&](const Entry& a, const Entry& b) {
    return precedes(request.order(), *a.info, *b.info);
  });
  // A worker also stops at the size of a message, and what it left out may belong next.
  const std::size_t certain = std::ranges::find_if(entries, &Entry::more_unseen) - entries.begin();
  entries.resize(std::min({entries.size(), certain + 1, request.limit()}));
}

}  // namespace

void list_objects(const GlobalOptions& global, const ListOptions& list, Printer& printer) {
  Workers workers(global);
  if (list.session != 0) workers.only();
  const Request request = make_request(list);
  const auto answers = workers.ask_all(printer, [&](const AdminClient& worker) {
    v1::ListObjectsResponse response = worker.list_objects(request);
    if (sorts_or_filters(request) && !response.sorted_and_filtered()) {
      throw worker.too_old_for("sorting or filtering objects");
    }
    return response;
  });

  std::vector<Entry> entries;
  std::uint64_t total = 0;
  for (const auto& [address, response] : answers) {
    if (!response.ok() || response->objects().empty()) continue;
    total += response->total();
    for (const v1::ObjectInfo& info : response->objects()) {
      entries.push_back({&address, &info, false});
    }
    entries.back().more_unseen = std::cmp_less(response->objects_size(), response->total());
  }
  if (request.order() != Request::BY_NAME) merge(entries, request);

  std::vector<Record> rows;
  rows.reserve(entries.size());
  for (const Entry& entry : entries) {
    rows.push_back(Record{workers.address_field(*entry.address)} + describe(*entry.info));
  }
  printer.table("objects", std::move(rows), "No objects.");
  const std::size_t listed = entries.size();
  printer.summary("total",
                  {total, listed < total ? fmt::format("Listed {} of {}.", listed, total) : ""});
}

}  // namespace opchain::ctl
