#include "daemon/host/logging.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <ext/stdio_sync_filebuf.h>

#include <cstdio>
#include <iostream>
#include <mutex>

#include "core/json.h"
#include "core/text.h"

namespace opchain::daemon {
namespace {

using spdlog::details::log_msg;

// A flag of spdlog's patterns, which stands for a function of the record's message.
class Field final : public spdlog::custom_flag_formatter {
 public:
  using Render = std::function<std::string(std::string_view)>;
  explicit Field(Render render) : render_(std::move(render)) {}

  void format(const log_msg& record, const std::tm& /*time*/, spdlog::memory_buf_t& out) override {
    out.append(render_({record.payload.data(), record.payload.size()}));
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<Field>(render_);
  }

 private:
  Render render_;
};

std::unique_ptr<spdlog::formatter> text_formatter() {
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<Field>('*', printable).set_pattern("[%Y-%m-%d %T.%e] [%n] [%l] %*");
  return formatter;
}

std::unique_ptr<spdlog::formatter> json_formatter(std::string_view worker) {
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<Field>('*', json_string)
      .add_flag<Field>('~', [name = json_string(worker)](std::string_view) { return name; })
      .set_pattern(R"({"time":"%Y-%m-%dT%T.%fZ","level":"%l","worker":%~,"message":%*})");
  return formatter;
}

// Makes a record of each line that others write. It works on the writer's thread: with a pipe and a
// thread to read it, the last words before an abort() would be lost.
class StrayLines {
 public:
  explicit StrayLines(spdlog::sink_ptr sink) : sink_(std::move(sink)) {}

  void write(std::string_view bytes) {
    const std::scoped_lock lock(mutex_);
    for (const char byte : bytes) {
      if (byte != '\n') line_ += byte;
      if (line_.empty() || (byte != '\n' && line_.size() < kMaxLineBytes)) continue;
      sink_->log(log_msg({}, spdlog::level::err, line_));
      line_.clear();
    }
  }

 private:
  static constexpr std::size_t kMaxLineBytes = 16 * kKiB;

  const spdlog::sink_ptr sink_;
  std::mutex mutex_;
  std::string line_;
};

// The sink keeps the stream that `stderr` was, which glibc lets a program replace. Nothing here is
// ever freed, as libraries write while the process exits.
void capture_standard_error(spdlog::sink_ptr sink) {
  cookie_io_functions_t functions = {};
  functions.write = [](void* lines, const char* bytes, std::size_t count) {
    static_cast<StrayLines*>(lines)->write({bytes, count});
    return static_cast<ssize_t>(count);
  };
  FILE* const stream = ::fopencookie(new StrayLines(std::move(sink)), "w", functions);
  check_invariant(stream != nullptr, "there is memory for a stream");
  std::setvbuf(stream, nullptr, _IONBF, 0);
  stderr = stream;
  std::cerr.rdbuf(new __gnu_cxx::stdio_sync_filebuf<char>(stream));
  std::clog.rdbuf(std::cerr.rdbuf());
}

}  // namespace

void start_logging(const Config& config) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("opchaind"));
  spdlog::set_level(spdlog::level::from_str(config.log_level));
  name_logger(config);
  if (config.log_format == LogFormat::kJson) {
    capture_standard_error(spdlog::default_logger()->sinks().front());
  }
}

void name_logger(const Config& config) {
  spdlog::set_formatter(config.log_format == LogFormat::kJson ? json_formatter(worker_name(config))
                                                              : text_formatter());
}

}  // namespace opchain::daemon
