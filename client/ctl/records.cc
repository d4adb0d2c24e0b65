#include "client/ctl/records.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "proto/convert.h"

namespace opchain::ctl {
namespace {

using enum Shown;

Value error_value(const v1::Error& wire_error) {
  const Status error = wire::decode(wire_error);
  return {Record{{"code", "", text_value(std::string(to_string(error.code())))},
                 {"message", "", text_value(error.message())}},
          error.message()};
}

// The worker sends elements as text, which keeps all 64 bits of an integer.
Value element_value(const std::string& text, DType dtype) {
  const bool real = dtype >= DType::kFloat16;
  if (bool flag; dtype == DType::kBool && absl::SimpleAtob(text, &flag)) return {flag};
  if (double number; real && absl::SimpleAtod(text, &number)) return {number};
  if (std::int64_t number; absl::SimpleAtoi(text, &number)) return {number};
  if (std::uint64_t number; absl::SimpleAtoi(text, &number)) return {number};
  return text_value(text);
}

Value preview_value(const v1::InspectObjectResponse& inspection) {
  const TensorSpec spec = wire::decode(inspection.info().spec()).value_or_throw();
  Value::List elements;
  for (const std::string& text : inspection.preview()) {
    elements.push_back(element_value(text, spec.dtype));
  }
  const bool more = inspection.preview_size() < spec.size();
  return {std::move(elements),
          fmt::format("[{}{}]", absl::StrJoin(inspection.preview(), ", "), more ? ", ..." : "")};
}

}  // namespace

Record operator+(Record first, const Record& second) {
  first.append_range(second);
  return first;
}

std::string state_of(const Result<v1::WorkerStatus>& response) {
  if (!response.ok()) {
    return response.status().code() == ErrorCode::kPermissionDenied ? "denied" : "unreachable";
  }
  if (std::ranges::any_of(response->devices(), &v1::DeviceStatus::has_error)) return "degraded";
  if (response->serving()) return "serving";
  return response->drain().draining() && !response->stopping() ? "draining" : "stopping";
}

Record describe(const v1::DrainState& drain) {
  return {{"draining", "", flag_value(drain.draining()), kInJson},
          {"drain_left_ms", "Drain deadline in",
           drain.has_left_ms() ? duration_value(drain.left_ms()) : Value{}, kInDetails}};
}

Value job_value(const v1::ClientInfo& client) {
  const Value name = name_value(client.job_name());
  const Value host = name_value(client.host());
  const Value pid = client.pid() > 0 ? count_value(client.pid()) : Value{};
  const bool located = !client.host().empty() || client.pid() > 0;
  return {Record{{"job_id", "", text_value(client.job_id())},
                 {"job_name", "", name},
                 {"host", "", host},
                 {"pid", "", pid}},
          located ? fmt::format("{} (pid {} on {})", name.text, pid.text, host.text) : name.text};
}

Record describe(const v1::ObjectName& object) {
  const bool published = !object.name().empty();
  return {{"name", "Name", name_value(object.name())},
          {"session", "Session", published ? Value{} : count_value(object.session())},
          {"id", "Id", published ? Value{} : count_value(object.id())}};
}

Record describe(const TensorSpec* spec) {
  if (spec == nullptr) return {{"dtype", "Dtype", {}}, {"shape", "Shape", {}}};
  Value::List extents;
  for (const std::int64_t extent : spec->shape) extents.push_back({extent});
  return {{"dtype", "Dtype", text_value(std::string(to_string(spec->dtype)))},
          {"shape", "Shape", {std::move(extents), to_string(spec->shape)}}};
}

Record describe(const v1::ObjectInfo& info) {
  const Result<TensorSpec> spec = wire::decode(info.spec());
  const std::string state = absl::AsciiStrToLower(v1::ObjectInfo::State_Name(info.state()));
  return describe(info.object()) + describe(spec.ok() ? &*spec : nullptr) +
         Record{
             {"state", "State", text_value(state)},
             {"device", "Device", text_value(info.device())},
             {"bytes", "Storage", bytes_value(info.bytes())},
             {"age_ms", "Age", duration_value(info.age_ms())},
             {"holder", "Holder", job_value(info.holder())},
             {"owner", "Owner", name_value(info.owner()), kInDetails},
             {"error", "Error", info.has_error() ? error_value(info.error()) : Value{}, kInDetails},
         };
}

Record describe(const v1::InspectObjectResponse& inspection) {
  const bool ready = inspection.info().state() == v1::ObjectInfo::READY;
  const auto count = [&](std::uint64_t value) { return ready ? count_value(value) : Value{}; };
  const auto real = [&](double value) {
    return inspection.has_statistics() ? real_value(value) : Value{};
  };
  const auto& statistics = inspection.statistics();
  return describe(inspection.info()) +
         Record{
             {"min", "Min", real(statistics.min())},
             {"max", "Max", real(statistics.max())},
             {"mean", "Mean", real(statistics.mean())},
             {"standard_deviation", "Std dev", real(statistics.standard_deviation())},
             {"nan_count", "NaNs", count(inspection.nan_count())},
             {"infinite_count", "Infinities", count(inspection.infinite_count())},
             {"preview", "Preview", ready ? preview_value(inspection) : Value{}},
         };
}

}  // namespace opchain::ctl
