#include "tokens.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <stdexcept>
#include <string>

namespace opchain::simulator {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool in_word(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.' ||
         c == '%' || c == '$';
}

uint64_t digits(std::string_view text, int base) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc() || end != text.end()) unsupported("the number " + std::string(text));
  return value;
}

}  // namespace

void unsupported(std::string_view what) {
  throw std::runtime_error("the PTX interpreter does not support " + std::string(what));
}

bool Tokens::skip_comment() {
  const std::string_view opening = text_.substr(position_, 2);
  if (opening != "//" && opening != "/*") return false;
  const std::string_view closing = opening == "//" ? "\n" : "*/";
  const size_t end = text_.find(closing, position_ + 2);
  position_ = end == std::string_view::npos ? text_.size() : end + closing.size();
  return true;
}

std::string_view Tokens::next() {
  const std::string_view passed = current_;
  while (position_ < text_.size()) {
    if (static_cast<unsigned char>(text_[position_]) <= ' ') {
      ++position_;
    } else if (!skip_comment()) {
      break;
    }
  }
  const size_t start = position_;
  while (position_ < text_.size()) {
    if (in_word(text_[position_])) {
      ++position_;
    } else if (text_.substr(position_, 2) == "::") {
      position_ += 2;
    } else {
      break;
    }
  }
  if (position_ == start && start < text_.size()) {
    const size_t last = text_[start] == '"' ? text_.find('"', start + 1) : start;
    position_ = std::min(last, text_.size() - 1) + 1;
  }
  current_ = text_.substr(start, position_ - start);
  return passed;
}

bool Tokens::accept(std::string_view token) {
  if (current_ != token) return false;
  next();
  return true;
}

void Tokens::expect(std::string_view token) {
  if (!accept(token)) {
    unsupported("'" + std::string(current_) + "' in place of '" + std::string(token) + "'");
  }
}

uint64_t Tokens::integer() {
  std::string_view word = next();
  if (word.ends_with('U')) word.remove_suffix(1);
  if (word.starts_with("0x") || word.starts_with("0X")) return digits(word.substr(2), 16);
  if (word.starts_with("0b")) return digits(word.substr(2), 2);
  return digits(word, word.starts_with('0') ? 8 : 10);
}

void Tokens::skip_line() {
  position_ = std::min(text_.find('\n', position_), text_.size());
  next();
}

std::string_view Tokens::block() {
  if (current_ != "{") expect("{");
  const size_t start = position_ - 1;
  for (int depth = 1; depth > 0;) {
    if (position_ == text_.size()) unsupported("a block without an end");
    const char c = text_[position_];
    if (c == '/' && skip_comment()) continue;
    depth += static_cast<int>(c == '{') - static_cast<int>(c == '}');
    ++position_;
  }
  const std::string_view whole = text_.substr(start, position_ - start);
  next();
  return whole;
}

std::string_view Tokens::statement() const {
  const std::string_view rest = text_.substr(position_ - current_.size());
  return rest.substr(0, rest.find(';'));
}

std::optional<Type> Type::named(std::string_view name) {
  if (name == "pred") return Type{Kind::kPredicate, 1};
  Type type;
  if (name.ends_with("16x2")) {
    type.lanes = 2;
    name.remove_suffix(2);
  }
  const size_t split = std::min(name.find_first_of("0123456789"), name.size());
  const std::string_view letters = name.substr(0, split);
  const std::string_view width = name.substr(split);
  if (width != "8" && width != "16" && width != "32" && width != "64") return std::nullopt;
  type.bits = static_cast<uint32_t>(digits(width, 10));
  if (letters == "f") {
    type.kind = Kind::kFloat;
  } else if (letters == "bf") {
    type.kind = Kind::kBrainFloat;
  } else if (letters == "u") {
    type.kind = Kind::kUnsigned;
  } else if (letters == "s") {
    type.kind = Kind::kSigned;
  } else if (letters != "b") {
    return std::nullopt;
  }
  if (type.lanes > 1 && !type.floating()) return std::nullopt;
  return type;
}

bool starts_literal(std::string_view token) {
  return token == "-" || (!token.empty() && is_digit(token[0]));
}

uint64_t read_literal(Tokens& tokens, Type type) {
  const bool negative = tokens.accept("-");
  const std::string_view word = tokens.peek();
  const bool single = word.starts_with("0f") || word.starts_with("0F");
  double value = 0;
  if (single || word.starts_with("0d") || word.starts_with("0D")) {
    const uint64_t bits = digits(tokens.next().substr(2), 16);
    if (!negative && (!type.floating() || single == (type.bits == 32))) return bits;
    value =
        single ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : std::bit_cast<double>(bits);
  } else if (word.contains('.')) {
    value = std::stod(std::string(tokens.next()));
  } else {
    return negative ? -tokens.integer() : tokens.integer();
  }
  if (negative) value = -value;
  if (type.bits == 32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::bit_cast<uint64_t>(value);
}

Declaration read_declaration(Tokens& tokens) {
  Declaration variable;
  uint32_t count = 1;
  bool pointer = false;
  while (tokens.peek().starts_with('.')) {
    const std::string_view word = tokens.next().substr(1);
    if (const std::optional<Type> type = Type::named(word)) {
      variable.type = *type;
    } else if (word.starts_with("ptr")) {
      pointer = true;
      if (word.ends_with("align")) tokens.integer();
    } else if (word == "align") {
      // After `.ptr` it is that of what is pointed to.
      const auto alignment = static_cast<uint32_t>(tokens.integer());
      if (!pointer) variable.alignment = alignment;
    } else if (word == "v2" || word == "v4") {
      count = word[1] - '0';
    } else if (!pointer) {
      unsupported("." + std::string(word) + " in a declaration");
    }
  }
  variable.name = tokens.next();
  variable.bytes = count * variable.type.bytes();
  variable.alignment = std::max(variable.alignment, variable.bytes);
  while (tokens.accept("[")) {
    variable.bytes *= tokens.peek() == "]" ? 0 : tokens.integer();
    tokens.expect("]");
  }
  return variable;
}

uint32_t place(const Declaration& variable, uint32_t& size) {
  const uint32_t offset = (size + variable.alignment - 1) / variable.alignment * variable.alignment;
  size = offset + variable.bytes;
  return offset;
}

}  // namespace opchain::simulator
