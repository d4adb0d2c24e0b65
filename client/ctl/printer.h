// The one way out for a command's results: as tables for people, or as one JSON document.
#pragma once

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
};

class Printer {
 public:
  explicit Printer(bool json) : json_(json) {}

  // Each of these four adds `key` to the JSON document. They differ in what people see.

  // A row per record, or else `if_empty`. The records all have the same fields.
  void table(const std::string& key, std::vector<Record> records, const std::string& if_empty = "");
  // A line per field.
  void details(const std::string& key, Record record);
  // A list in JSON, whatever its length: details for one record, and a table for several.
  void details_or_table(const std::string& key, std::vector<Record> records);
  // The value's text as a sentence, unless it is empty.
  void summary(const std::string& key, Value value);

  // Goes to stderr, and into the document's "errors". The first one decides the exit code.
  void error(const Status& error, const std::string& address = "");

  // Prints it all.
  ExitCode finish();

 private:
  void add_paragraph(const std::string& lines);

  bool json_;
  Record document_;
  Value::List errors_;
  std::string text_;
  std::string complaints_;
  ExitCode exit_code_ = ExitCode::kSuccess;
};

}  // namespace opchain::ctl
