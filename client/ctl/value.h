// What commands hand to the printer: values that know their form in JSON and in a table.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace opchain::ctl {

struct Field;
using Record = std::vector<Field>;

// A value in both of its forms. The default is an absent one: null, and a dash.
struct Value {
  using List = std::vector<Value>;
  std::variant<std::monostate, bool, std::int64_t, std::uint64_t, double, std::string, List, Record>
      data;
  // The printer escapes it, so it may hold anything.
  std::string text = "-";
};

Value text_value(const std::string& text);  // Absent if empty.
// Quoted in a table unless it is one plain word, so that it can't pass for several columns.
Value name_value(const std::string& name);
Value count_value(std::uint64_t count);
Value real_value(double real);
Value flag_value(bool flag);
Value bytes_value(std::uint64_t bytes);
Value duration_value(std::uint64_t milliseconds);
// A list, whose items people see with commas between them.
Value list_value(Value::List items);

// "1 session", "2 sessions".
std::string counted(std::uint64_t count, const std::string& noun);

// JSON shows every field. People see fewer, and fewer still in a table.
enum class Shown { kEverywhere, kInDetails, kInJson };

struct Field {
  std::string key;
  std::string label;
  Value value;
  Shown shown = Shown::kEverywhere;
};

enum class Layout { kIndented, kOneLine };

// All ASCII. JSON has no NaN or infinity, so these become the strings "NaN",
// "Infinity" and "-Infinity".
std::string to_json(const Record& record, Layout layout = Layout::kIndented);

}  // namespace opchain::ctl
