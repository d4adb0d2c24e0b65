// The UCC engine's side on the loop. UCC needs every rank to make the same calls in the same order,
// so rank 0 leads: it announces each collective as it starts it, and again when all have finished.
#include <algorithm>
#include <cstring>
#include <deque>
#include <map>

#include "daemon/collective/engine.h"
#include "daemon/collective/ucc/driver.h"
#include "daemon/collective/ucc/quarantine.h"

namespace opchain::daemon {
namespace ucc {
namespace {

constexpr std::uint32_t kLeader = 0;

// The first byte of a message.
enum class Word : char {
  kShare = 'b',     // To all: bytes of UCC's own, for forming the team.
  kNext = 'n',      // From the leader: the key of the next job.
  kFinished = 'f',  // To the leader: this rank has finished another job.
  kSettled = 's',   // From the leader: so have all.
};

std::string message(Word word, std::string_view body = {}) {
  return std::string(1, static_cast<char>(word)).append(body);
}

using KeyWords = std::array<std::uint64_t, 2>;

std::string encode(Key key) {
  const KeyWords words = {key.sequence, key.step};
  return {reinterpret_cast<const char*>(words.data()), sizeof words};
}

Key decode(std::string_view body) {
  KeyWords words;
  std::memcpy(words.data(), body.data(), sizeof words);
  return {words[0], static_cast<std::uint32_t>(words[1])};
}

Status abandoned() {
  return failure(ErrorCode::kFailed,
                 "a collective was abandoned after it had started, and UCC can't abort one, so the "
                 "group is beyond use");
}

class UccEngine final : public Engine, private Driver::Listener {
 public:
  UccEngine(const Library& library, EngineHost host)
      : host_(std::move(host)),
        driver_(library, host_.loop, *this, host_.rank, host_.ranks),
        unsettled_(host_.ranks) {}
  ~UccEngine() override { stop(); }

  Status open() { return driver_.start(); }

  std::string_view name() const override { return "ucc"; }
  bool serves(const Agreement& call) const override { return can_plan(call); }

  std::unique_ptr<Run> prepare(Work work) override {
    const Key key = work.key;
    calls_.emplace(key, Pending{std::move(work)});
    return std::make_unique<UccRun>(*this, key);
  }

  void hear(std::uint32_t from, std::string_view text) override {
    if (!broken_.ok()) return;
    const Word word = text.empty() || from >= host_.ranks ? Word() : static_cast<Word>(text[0]);
    if (word == Word::kShare && !ready_) {
      driver_.deliver(from, text.substr(1));
    } else if (word == Word::kNext && from == kLeader && text.size() == 1 + sizeof(KeyWords)) {
      announced_.push_back(decode(text.substr(1)));
      submit_announced();
    } else if (word == Word::kFinished && leads()) {
      count_finished(from);
    } else if (word == Word::kSettled && from == kLeader && unsettled_[host_.rank] > 0) {
      --unsettled_[host_.rank];
      settle();
    } else {
      failed(failure(ErrorCode::kFailed, "rank {}'s UCC engine sent a message out of turn", from));
    }
  }

 private:
  class UccRun final : public Run {
   public:
    UccRun(UccEngine& engine, Key key) : engine_(engine), key_(key) {}
    UccRun(const UccRun&) = delete;
    UccRun& operator=(const UccRun&) = delete;
    ~UccRun() override { engine_.forget(key_); }

    void start() override { engine_.start(key_); }

   private:
    UccEngine& engine_;
    Key key_;
  };

  struct Pending {
    Work work;
    bool started = false;
  };
  struct Job {
    Key key;
    Buffers holds;
  };

  bool leads() const { return host_.rank == kLeader; }

  void tell_others(const std::string& text) const {
    for (std::uint32_t rank = 0; rank < host_.ranks; ++rank) {
      if (rank != host_.rank) host_.tell(rank, text);
    }
  }

  void start(Key key) {
    calls_.at(key).started = true;
    if (!broken_.ok()) {
      report_soon();
      return;
    }
    if (leads()) {
      announced_.push_back(key);
      tell_others(message(Word::kNext, encode(key)));
    }
    submit_announced();
  }

  void forget(Key key) {
    const auto call = calls_.extract(key);
    if (!call) return;
    if (call.mapped().started || std::ranges::contains(announced_, key)) {
      failed(abandoned());
    }
  }

  void submit_announced() {
    for (; !announced_.empty(); announced_.pop_front()) {
      // Every rank had prepared it before the leader started it.
      const auto call = calls_.find(announced_.front());
      if (call == calls_.end()) {
        failed(abandoned());
        return;
      }
      if (!call->second.started) return;
      const Work& work = call->second.work;
      Buffers holds(work.inputs.begin(), work.inputs.end());
      holds.insert(holds.end(), work.outputs.begin(), work.outputs.end());
      submitted_.push_back({work.key, std::move(holds)});
      driver_.submit(plan(work, host_.rank));
    }
  }

  void share(const std::string& bytes) override { tell_others(message(Word::kShare, bytes)); }

  void finished() override {
    if (leads()) {
      count_finished(kLeader);
    } else {
      ++unsettled_[host_.rank];
      host_.tell(kLeader, message(Word::kFinished));
    }
  }

  void count_finished(std::uint32_t rank) {
    ++unsettled_[rank];
    if (std::ranges::min(unsettled_) == 0) return;
    for (std::size_t& count : unsettled_) --count;
    tell_others(message(Word::kSettled));
    settle();
  }

  // A collective is done only now, because a rank that has left it may no longer hear. What is
  // called last may destroy the engine.
  void settle() {
    driver_.settle();
    if (!std::exchange(ready_, true)) {
      std::exchange(host_.ready, nullptr)();
      return;
    }
    const Key key = submitted_.front().key;
    submitted_.pop_front();
    calls_.extract(key).mapped().work.done({});
  }

  void failed(const Status& error) override {
    if (!broken_.ok()) return;
    broken_ = error;
    stop();
    report_soon();
  }

  void stop() {
    driver_.stop();
    Buffers holds;
    for (Job& job : std::exchange(submitted_, {})) {
      std::ranges::move(job.holds, std::back_inserter(holds));
    }
    quarantine(host_.loop, std::move(holds), driver_.closed());
  }

  // To the host, and then to each started run. One a turn, since any of them may destroy the
  // engine, and never at once, since a failure may begin in a destructor.
  void report_soon() {
    reporting_.set(host_.loop, host_.loop.now(), [this] {
      std::function<void(Status)> report = std::exchange(host_.broke, nullptr);
      if (!report) {
        const auto call =
            std::ranges::find_if(calls_, [](const auto& entry) { return entry.second.started; });
        if (call == calls_.end()) return;
        report = std::move(calls_.extract(call).mapped().work.done);
      }
      report_soon();
      report(broken_);
    });
  }

  EngineHost host_;
  Driver driver_;
  // From prepare() until done.
  std::map<Key, Pending> calls_;
  // In the leader's order: those that wait for a start() here, and those that the driver has.
  std::deque<Key> announced_;
  std::deque<Job> submitted_;
  // By rank, jobs finished but not settled. Only the leader counts the others'.
  std::vector<std::size_t> unsettled_;
  bool ready_ = false;
  Status broken_;
  Timer reporting_;
};

}  // namespace
}  // namespace ucc

Result<std::unique_ptr<Engine>> make_ucc_engine(EngineHost host) {
  const Result<const ucc::Library*> library = ucc::Library::load();
  if (!library.ok()) return library.status();
  auto engine = std::make_unique<ucc::UccEngine>(**library, std::move(host));
  OPCHAIN_RETURN_IF_FAILED(engine->open());
  return std::unique_ptr<Engine>(std::move(engine));
}

}  // namespace opchain::daemon
