#include "core/text.h"

#include <catch2/catch.hpp>

#include "core/limits.h"
#include "tests/unit/system/results.h"

namespace opchain::testing {
namespace {

using Catch::Contains;
using namespace std::literals;

TEST_CASE("sizes are shown in the largest binary unit") {
  CHECK(format_bytes(0) == "0 B");
  CHECK(format_bytes(1023) == "1023 B");
  CHECK(format_bytes(kMiB - 1) == "1 MiB");
  CHECK(format_bytes(64 * kMiB) == "64 MiB");
  CHECK(format_bytes(1536 * kMiB) == "1.5 GiB");
  CHECK(format_bytes(UINT64_MAX) == "16 EiB");
}

TEST_CASE("sizes are read exactly in binary and decimal units") {
  CHECK(value_of(parse_bytes("4096")) == 4096);
  CHECK(value_of(parse_bytes("512 B")) == 512);
  CHECK(value_of(parse_bytes("2GiB")) == 2 * kGiB);
  CHECK(value_of(parse_bytes(" 2 gb ")) == 2'000'000'000);
  CHECK(value_of(parse_bytes("512Mi")) == 512 * kMiB);
  CHECK(value_of(parse_bytes(".5KiB")) == 512);
  CHECK(value_of(parse_bytes("8.2GB")) == 8'200'000'000);  // A double gives one byte less.
  CHECK(value_of(parse_bytes("9223372036854775807")) == INT64_MAX);
}

TEST_CASE("a size that is ambiguous or malformed or too large is refused") {
  CHECK_THAT(error_of(parse_bytes("512m")), Contains("512MiB") && Contains("512MB"));
  for (const char* text : {"", ".", "GiB", "-1", "1.5", "1,5GB", "1.2.3GB", "1e9", "2 gigs"}) {
    CHECK_THAT(error_of(parse_bytes(text)), Contains(quote(text) + " is not a size"));
  }
  for (const std::string& text : {"9223372036854775808"s, "16384PiB"s, std::string(99, '9')}) {
    CHECK_THAT(error_of(parse_bytes(text)), Contains("too large"));
  }
}

TEST_CASE("durations are read and shown exactly") {
  CHECK(value_of(parse_duration("0")) == 0ms);
  CHECK(value_of(parse_duration("1.1 s")) == 1100ms);
  CHECK(value_of(parse_duration("10min")) == 10min);
  for (const std::string text : {"0s", "1500ms", "30s", "90m", "2h", "7d"}) {
    CHECK(format_duration(value_of(parse_duration(text))) == text);
  }
}

TEST_CASE("a duration needs a known unit and must fit a clock") {
  CHECK_THAT(error_of(parse_duration("30")), Contains("30s or 30ms"));
  CHECK_THAT(error_of(parse_duration("99999999999999999999s")), Contains("too long"));
  for (const char* text : {"", "s", "-1s", "1m30s", "1 week"}) {
    CHECK_THAT(error_of(parse_duration(text)), Contains("is not a duration"));
  }
}

TEST_CASE("only well-formed UTF-8 counts as UTF-8") {
  CHECK(is_utf8(""));
  CHECK(is_utf8("a\0é€😀\xf4\x8f\xbf\xbf"sv));
  for (const char* text : {"\x80", "\xc3", "\xc3(", "\xc0\xaf", "\xe0\x80\xaf", "\xed\xa0\x80",
                           "\xf4\x90\x80\x80", "\xff"}) {
    INFO(printable(text));
    CHECK_FALSE(is_utf8(text));
    CHECK(is_utf8(printable(text)));
  }
}

TEST_CASE("a name from outside cannot drive a terminal or forge a line") {
  CHECK(printable("naïve \"名前\"") == "naïve \"名前\"");
  CHECK(printable("a\r\nb\x1b[2J\0\x7f\xff"sv) == R"(a\r\nb\x1b[2J\x00\x7f\xff)");
  CHECK(printable("\xc2\x9b\u2028") == "\\u009b\\u2028");
  CHECK(quote("a\"b\\c\n") == R"("a\"b\\c\n")");
}

TEST_CASE("a long quotation is cut between characters") {
  std::string text = "x";
  for (int i = 0; i < 1000; ++i) text += "€";
  CHECK(quote(text).size() < 300);
  CHECK(quote(text).ends_with("€\"..."));
}

}  // namespace
}  // namespace opchain::testing
