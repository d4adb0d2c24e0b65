#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/unit/files/samples.h"

namespace opchain::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

// outside.npy, and beside it the root data/ with inside.npy and the empty folder sub/.
struct Tree {
  Tree() {
    fs::create_directories(root / "sub");
    folder = Folder::confined(root).value_or_throw();
    save_text(*anywhere, scratch / "outside.npy", "outside").throw_if_failed();
    save_text(*anywhere, root / "inside.npy", "inside").throw_if_failed();
  }

  void check_untouched() const {
    CHECK(load_text(*folder, "inside.npy") == "inside");
    CHECK(entries(root) == Names{"inside.npy", "sub"});
  }

  Scratch scratch;
  fs::path root = scratch / "data";
  std::unique_ptr<Folder> anywhere = Folder::anywhere();
  std::unique_ptr<Folder> folder;
};

void limit_file_size(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  ::setrlimit(RLIMIT_FSIZE, &limit);
}

// Runs `body` in a process of its own, whose limits it may lower.
template <class Body>
bool holds_in_child(Body body) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(body() ? 0 : 1);
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0;
}

// Runs `body` on a thread to which the kernel denies openat2, as systemd has it do.
template <class Body>
void without_openat2(Body body) {
  std::jthread([&] {
    sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat2, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog filter{std::size(steps), steps};
    ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
    body();
  }).join();
}

TEST_CASE_METHOD(Tree, "A path that leaves the root is refused", "[D3]") {
  fs::create_symlink("../outside.npy", root / "relative.npy");
  fs::create_symlink(scratch / "outside.npy", root / "absolute.npy");
  fs::create_symlink("../new.npy", root / "dangling.npy");
  fs::create_directory_symlink("..", root / "up");
  fs::create_directory(scratch / "data2");

  const auto check_refusals = [&] {
    for (const std::string& path :
         {"../outside.npy"s, "sub/../../outside.npy"s, "relative.npy"s, "absolute.npy"s,
          "dangling.npy"s, "up/outside.npy"s, "../data/inside.npy"s, scratch / "outside.npy",
          scratch / "data/../outside.npy", scratch / "data2/x.npy"}) {
      check_failure(folder->open(path).status(), ErrorCode::kPermissionDenied, path);
      check_failure(save_text(*folder, path, "new"), ErrorCode::kPermissionDenied, path);
    }
  };
  check_refusals();
  without_openat2(check_refusals);
  CHECK(load_text(*anywhere, scratch / "outside.npy") == "outside");
  CHECK(entries(scratch.path()) == Names{"data", "data2", "outside.npy"});
}

TEST_CASE_METHOD(Tree, "A path that stays below the root is accepted in any spelling") {
  fs::create_symlink("../inside.npy", root / "sub/link.npy");
  fs::create_directory_symlink("data", scratch / "alias");
  const auto aliased = Folder::confined(scratch / "alias/").value_or_throw();

  for (const std::string& path : {"./inside.npy"s, "sub/../inside.npy"s, "sub/link.npy"s,
                                  scratch / "data//inside.npy", scratch / "alias/inside.npy"}) {
    save_text(*aliased, path, path).throw_if_failed();
    CHECK(load_text(*aliased, path) == path);
    CHECK(load_text(*folder, "inside.npy") == path);
  }
  CHECK(fs::is_symlink(root / "sub/link.npy"));
}

TEST_CASE_METHOD(Tree, "Without openat2, paths that only go down are accepted") {
  without_openat2([&] {
    const auto plain = Folder::confined(root).value_or_throw();
    for (const std::string& path :
         {"inside.npy"s, "./sub//new.npy"s, scratch / "data/sub/new.npy"}) {
      CHECK(save_text(*plain, path, path).ok());
      CHECK(load_text(*plain, path) == path);
    }
    check_failure(plain->open("sub/none.npy").status(), ErrorCode::kNotFound, "none.npy");
    check_failure(plain->open("sub/../inside.npy").status(), ErrorCode::kPermissionDenied,
                  "openat2");
  });
}

TEST_CASE_METHOD(Tree, "What is missing is not found") {
  check_failure(folder->open("no\nsuch.npy").status(), ErrorCode::kNotFound, R"("no\nsuch.npy")");
  check_failure(save_text(*folder, "no/such.npy", ""), ErrorCode::kNotFound, "no/such.npy");
  check_failure(Folder::confined(root / "none").status(), ErrorCode::kNotFound, "none");
}

TEST_CASE_METHOD(Tree, "A path that can name no file is refused") {
  check_failure(folder->open("").status(), ErrorCode::kInvalidArgument, "empty");
  check_failure(folder->open("inside.npy\0x"s).status(), ErrorCode::kInvalidArgument, "NUL");
  check_failure(folder->open(std::string(100'000, '/')).status(), ErrorCode::kIo, "too long");
  fs::create_symlink("loop.npy", root / "loop.npy");
  check_failure(folder->open("loop.npy").status(), ErrorCode::kIo, "symbolic links");
  check_failure(save_text(*folder, "loop.npy", ""), ErrorCode::kIo, "symbolic links");
}

TEST_CASE_METHOD(Tree, "Only regular files are read or replaced") {
  REQUIRE(::mkfifo((root / "fifo.npy").c_str(), 0600) == 0);
  fs::create_directory(root / "folder.npy");
  for (const Folder* where : {folder.get(), anywhere.get()}) {
    for (const char* name : {"fifo.npy", "folder.npy"}) {
      check_failure(where->open(root / name).status(), ErrorCode::kIo, "not a regular file");
      check_failure(save_text(*where, root / name, ""), ErrorCode::kIo, "not a regular file");
    }
  }
}

TEST_CASE_METHOD(Tree, "A save shows only once it is committed") {
  const TensorInfo tensor{"", DType::kUInt8, {3}};
  auto writer = folder->create("inside.npy", {&tensor, 1}).value_or_throw();
  append(*writer, "ne").throw_if_failed();
  CHECK(load_text(*folder, "inside.npy") == "inside");

  SECTION("committed") {
    const auto earlier_reader = folder->open("inside.npy").value_or_throw();
    append(*writer, "w").throw_if_failed();
    writer->commit().throw_if_failed();
    CHECK(load_text(*folder, "inside.npy") == "new");
    CHECK(read_bytes(*earlier_reader) == "inside");
    CHECK(entries(root) == Names{"inside.npy", "sub"});
  }
  SECTION("dropped") {
    writer.reset();
    check_untouched();
  }
  SECTION("given too little") {
    check_failure(writer->commit(), ErrorCode::kInvalidArgument, "never given");
    check_untouched();
  }
  SECTION("given too much") {
    check_failure(append(*writer, "ws"), ErrorCode::kInvalidArgument, "more bytes");
    check_failure(writer->commit(), ErrorCode::kInvalidArgument, "more bytes");
    check_untouched();
  }
}

TEST_CASE_METHOD(Tree, "Elements may be appended in pieces of any size") {
  const std::vector<TensorInfo> tensors = {{"a", DType::kUInt8, {3}},
                                           {"none", DType::kInt32, {0}},
                                           {"b", DType::kInt64, {1}},
                                           {"c", DType::kInt16, {2}}};
  const std::string data = "abcdefghijklmno";
  const std::size_t piece = GENERATE(1, 2, 7, 15);
  const auto writer = folder->create("x.safetensors", tensors).value_or_throw();
  for (std::size_t at = 0; at < data.size(); at += piece) {
    append(*writer, data.substr(at, piece)).throw_if_failed();
  }
  writer->commit().throw_if_failed();

  const auto reader = folder->open("x.safetensors").value_or_throw();
  CHECK(read_bytes(*reader, 0) + read_bytes(*reader, 2) + read_bytes(*reader, 3) == data);
}

TEST_CASE_METHOD(Tree, "A save keeps the old file's permissions") {
  const auto permissions = static_cast<fs::perms>(GENERATE(0600, 0666, 0440));
  fs::permissions(root / "inside.npy", permissions);
  save_text(*folder, "inside.npy", "new").throw_if_failed();
  CHECK(fs::status(root / "inside.npy").permissions() == permissions);
}

TEST_CASE_METHOD(Tree, "A save that runs out of room leaves the old file whole", "[D3]") {
  const std::string data(100'000, 'x');
  const TensorInfo tensor{"", DType::kUInt8, {std::ssize(data)}};
  const auto is_io = [](const Status& status) {
    return !status.ok() && status.code() == ErrorCode::kIo;
  };

  SECTION("halfway") {
    CHECK(holds_in_child([&] {
      std::signal(SIGXFSZ, SIG_IGN);
      const auto writer = folder->create("inside.npy", {&tensor, 1}).value_or_throw();
      limit_file_size(data.size() / 2);
      return is_io(append(*writer, data)) && is_io(writer->commit());
    }));
  }
  SECTION("by a limit that would otherwise kill the process") {
    CHECK(holds_in_child([&] {
      limit_file_size(data.size() / 2);
      return is_io(save_text(*folder, "inside.npy", data));
    }));
  }
  check_untouched();
}

}  // namespace
}  // namespace opchain::testing
