// The one way out for a command's results: as tables for people, or as one JSON document.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/ctl/value.h"
#include "core/status.h"

namespace opchain::ctl {

// docs/opchainctl.md promises these numbers.
enum class ExitCode {
  kSuccess = 0,
  kFailure = 1,
  kUsage = 2,
  kUnreachable = 3,
  kNotFound = 4,
  kDenied = 5,
  kNotServing = 6,
};

class Printer {
 public:
  explicit Printer(bool json) : json_(json) {}

  // Each of these five adds `key` to the JSON document. They differ in what people see.

  // A row per record, or else `if_empty`. The records all have the same fields.
  void table(const std::string& key, std::vector<Record> records, const std::string& if_empty = "");
  // A line per field.
  void details(const std::string& key, Record record);
  // A list in JSON, whatever its length: details for one record, and a table for several.
  void details_or_table(const std::string& key, std::vector<Record> records);
  // The value's text as a sentence, unless it is empty.
  void summary(const std::string& key, Value value);
  // These lines in place of the value's text, unless there are none.
  void lines(const std::string& key, Value value, const std::vector<std::string>& lines);

  // Goes to stderr, and into the document's "errors". The first one decides the exit code, which
  // follows from the error's own code unless it is given.
  void error(const Status& error, const std::string& address = "",
             std::optional<ExitCode> exit_code = std::nullopt);

  // For one of many printers that follow each other. JSON takes one line, and text ends with an
  // empty one.
  void make_frame() { frame_ = true; }
  // What people would see, with the errors as its last paragraph.
  std::string text() const;

  // Prints it all.
  ExitCode finish();

 private:
  void add_paragraph(const std::string& lines);

  bool json_;
  bool frame_ = false;
  Record document_;
  Value::List errors_;
  std::string text_;
  std::string complaints_;
  ExitCode exit_code_ = ExitCode::kSuccess;
};

}  // namespace opchain::ctl
