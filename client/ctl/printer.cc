#include "client/ctl/printer.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cstdio>
#include <span>

#include "core/text.h"

namespace opchain::ctl {
namespace {

using Row = std::vector<std::string>;

std::size_t count_characters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xc0) != 0x80; });
}

std::string align(std::span<const Row> rows) {
  constexpr std::size_t kGutter = 2;
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], count_characters(row[i]));
    }
  }
  std::string lines;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) {
      lines.append(row[i]).append(widths[i] - count_characters(row[i]) + kGutter, ' ');
    }
    lines.append(row.back()) += '\n';
  }
  return lines;
}

std::string format_table(std::span<const Record> records) {
  std::vector<Row> rows(records.size() + 1);
  for (std::size_t column = 0; column < records.front().size(); ++column) {
    const Field& heading = records.front()[column];
    if (heading.shown != Shown::kEverywhere) continue;
    rows[0].push_back(absl::AsciiStrToUpper(heading.label));
    for (std::size_t i = 0; i < records.size(); ++i) {
      rows[i + 1].push_back(printable(records[i][column].value.text));
    }
  }
  return align(rows);
}

std::string format_details(const Record& record) {
  std::vector<Row> rows;
  for (const auto& [key, label, value, shown] : record) {
    const bool absent =
        std::holds_alternative<std::monostate>(value.data) && value.text == Value().text;
    if (shown == Shown::kInJson || absent || value.text.empty()) continue;
    rows.push_back({label + ":", printable(value.text)});
  }
  return align(rows);
}

Value list_of(std::vector<Record> records) {
  Value::List list;
  for (Record& record : records) list.push_back({std::move(record)});
  return {std::move(list)};
}

ExitCode exit_code_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
      return ExitCode::kUsage;
    case ErrorCode::kWorkerLost:
    case ErrorCode::kWorkerRestarted:
    case ErrorCode::kDeadlineExceeded:
      return ExitCode::kUnreachable;
    case ErrorCode::kNotFound:
      return ExitCode::kNotFound;
    case ErrorCode::kPermissionDenied:
      return ExitCode::kDenied;
    case ErrorCode::kDraining:
      return ExitCode::kNotServing;
    default:
      return ExitCode::kFailure;
  }
}

}  // namespace

void Printer::table(const std::string& key, std::vector<Record> records,
                    const std::string& if_empty) {
  if (!records.empty()) {
    add_paragraph(format_table(records));
  } else if (!if_empty.empty() && errors_.empty()) {
    // After an error, "none" might not be true.
    add_paragraph(if_empty + '\n');
  }
  document_.push_back({key, "", list_of(std::move(records))});
}

void Printer::details(const std::string& key, Record record) {
  add_paragraph(format_details(record));
  document_.push_back({key, "", {std::move(record)}});
}

void Printer::details_or_table(const std::string& key, std::vector<Record> records) {
  if (records.size() != 1) return table(key, std::move(records));
  add_paragraph(format_details(records.front()));
  document_.push_back({key, "", list_of(std::move(records))});
}

void Printer::summary(const std::string& key, Value value) {
  if (!value.text.empty()) add_paragraph(printable(value.text) + '\n');
  document_.push_back({key, "", std::move(value)});
}

void Printer::lines(const std::string& key, Value value, const std::vector<std::string>& lines) {
  std::string paragraph;
  for (const std::string& line : lines) paragraph += printable(line) + '\n';
  if (!lines.empty()) add_paragraph(paragraph);
  document_.push_back({key, "", std::move(value)});
}

void Printer::error(const Status& error, const std::string& address,
                    std::optional<ExitCode> exit_code) {
  if (errors_.empty()) exit_code_ = exit_code.value_or(exit_code_of(error.code()));
  errors_.push_back({Record{{"address", "", text_value(address)},
                            {"code", "", text_value(std::string(to_string(error.code())))},
                            {"message", "", text_value(error.message())}}});
  const bool says_where = error.message().contains(address);
  complaints_ += fmt::format("opchainctl: {}\n",
                             printable((says_where ? "" : address + ": ") + error.message()));
}

std::string Printer::text() const {
  return complaints_.empty() ? text_ : text_ + '\n' + complaints_;
}

ExitCode Printer::finish() {
  if (json_) {
    document_.push_back({"errors", "", {std::move(errors_)}});
    text_ = to_json(document_, frame_ ? Layout::kOneLine : Layout::kIndented) + '\n';
  } else if (frame_) {
    text_ += '\n';
  }
  if (std::fputs(text_.c_str(), stdout) == EOF || std::fflush(stdout) == EOF) {
    std::perror("opchainctl: cannot write the output");
    exit_code_ = ExitCode::kFailure;
  }
  std::fputs(complaints_.c_str(), stderr);
  return exit_code_;
}

void Printer::add_paragraph(const std::string& lines) {
  if (!text_.empty()) text_ += '\n';
  text_ += lines;
}

}  // namespace opchain::ctl
