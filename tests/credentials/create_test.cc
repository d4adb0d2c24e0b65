// opchainctl credentials create: what it makes, and what it leaves alone.
#include <fmt/core.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <list>
#include <map>

#include "core/system/openssl.h"
#include "core/system/tls_files.h"
#include "tests/credentials/credentials_folder.h"

namespace opchain::testing {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

struct Creating : CredentialsFolder {
  // Every path, with a file's text.
  std::map<std::string, std::string> contents() const {
    std::map<std::string, std::string> all;
    for (const auto& entry : fs::recursive_directory_iterator(scratch.path())) {
      const std::string name = entry.path().lexically_relative(root);
      all[name] = entry.is_regular_file() ? read(name) : "";
    }
    return all;
  }

  // It must fail and change nothing. Returns the complaint.
  std::string refused(const Words& arguments, const std::string& shell = ":") const {
    const auto before = contents();
    const Finished done = run(command(arguments, shell));
    CHECK(done.status != 0);
    CHECK(contents() == before);
    return done.err;
  }

  Owned<X509, X509_free> certificate(const std::string& file) const {
    const Owned<BIO, BIO_free> in(BIO_new_file((root / file).c_str(), "r"));
    Owned<X509, X509_free> found(PEM_read_bio_X509(in.get(), nullptr, nullptr, nullptr));
    REQUIRE(found != nullptr);
    return found;
  }

  int days_left(const std::string& file) const {
    int days = 0;
    int seconds = 0;
    ASN1_TIME_diff(&days, &seconds, nullptr, X509_get0_notAfter(certificate(file).get()));
    return seconds > 0 ? days + 1 : days;
  }
};

TEST_CASE_METHOD(Creating, "credentials are private whatever the umask, and none is printed") {
  const std::string output = create({"--node", "n1"}, GENERATE("umask 0", "umask 777"));
  std::string files;
  for (const auto& [name, text] : contents()) {
    INFO(name);
    CHECK(fs::status(root / name).permissions() == fs::perms(text.empty() ? 0700 : 0600));
    if (!text.empty()) files += name + ' ';
  }
  CHECK(files ==
        "authority/ca.crt authority/ca.key "
        "nodes/n1/ca.crt nodes/n1/tls.crt nodes/n1/tls.key nodes/n1/tokens.yaml tokens.yaml "
        "users/admin/ca.crt users/admin/tls.crt users/admin/tls.key users/admin/token "
        "users/client/ca.crt users/client/tls.crt users/client/tls.key users/client/token ");
  CHECK_THAT(output, Contains(root / "nodes/n1") && Contains(root / "users/client") &&
                         !Contains(token_of("admin")) && !Contains("PRIVATE"));
  const std::string json = create({"--client", "bob", "--json"});
  CHECK_THAT(json, Contains("nodes/n1/tokens.yaml") && !Contains(token_of("bob")));
}

TEST_CASE_METHOD(Creating, "a node's certificate has its names, and a user's can't serve") {
  create({"--node", "n1=N1.Example.org., *.pods.local,10.0.0.1,[fd00::1]", "--days", "30"});
  const auto node = certificate("nodes/n1/tls.crt");
  for (const char* const name : {"n1", "n1.example.org", "any.pods.local"}) {
    CHECK(X509_check_host(node.get(), name, 0, 0, nullptr) == 1);
  }
  CHECK(X509_check_host(node.get(), "n2", 0, 0, nullptr) == 0);
  CHECK(X509_check_ip_asc(node.get(), "10.0.0.1", 0) == 1);
  CHECK(X509_check_ip_asc(node.get(), "fd00::1", 0) == 1);
  CHECK(X509_check_ca(node.get()) == 0);

  CHECK(read_tls_files(root / "nodes/n1", TlsRole::kWorker).ok());
  CHECK(read_tls_files(root / "nodes/n1", TlsRole::kClient).ok());
  CHECK(read_tls_files(root / "users/admin", TlsRole::kClient).ok());
  CHECK_FALSE(read_tls_files(root / "users/admin", TlsRole::kWorker).ok());
}

TEST_CASE_METHOD(Creating, "no certificate outlasts its authority") {
  create({"--node", "n1", "--days", "30"});
  CHECK(days_left("nodes/n1/tls.crt") == 30);
  CHECK(days_left("authority/ca.crt") == 30 + 3653);
  create({"--node", "n2", "--days", "36500"});
  CHECK(days_left("nodes/n2/tls.crt") == 30 + 3653);
}

TEST_CASE_METHOD(Creating, "a wrong argument is refused before anything is made") {
  const std::pair<Words, const char*> cases[] = {{{"--node", "../up"}, "not a host name"},
                                                 {{"--node", ".."}, "not a host name"},
                                                 {{"--node", "n=n:7470"}, "without a port"},
                                                 {{"--node", "n=a,URI:b"}, "not a host name"},
                                                 {{"--node", "n=10.0.0.256"}, "not a host name"},
                                                 {{"--node", "n=*.org"}, "two labels"},
                                                 {{"--node", "*.a.b"}, "give it a name"},
                                                 {{"--node", "n="}, "no host"},
                                                 {{"--node", "fine"}, "twice"},
                                                 {{"--client", "a", "--admin", "a"}, "twice"},
                                                 {{"--client", ".."}, "start with a dot"},
                                                 {{"--client", "local"}, "worker's own"},
                                                 {{"--client", "a=lots"}, "--client \"a=lots\""},
                                                 {{"--client", "a=0"}, "more than 0"},
                                                 {{"--days", "36501"}, "1 to 36500"}};
  for (auto [arguments, fault] : cases) {
    arguments.insert(arguments.end(), {"--node", "fine"});
    CHECK_THAT(refused(arguments), Contains(fault));
  }
}

TEST_CASE_METHOD(Creating, "what exists is never replaced") {
  create({"--node", "n1", "--client", "alice"});
  CHECK_FALSE(fs::exists(root / "users/admin"));
  CHECK_THAT(refused({}), Contains("--node"));
  CHECK_THAT(refused({"--node", "n2", "--node", "n1"}), Contains("n1 exists already"));
  CHECK_THAT(refused({"--node", "n2", "--admin", "alice"}), Contains("alice exists already"));
  fs::remove_all(root / "users/alice");
  CHECK_THAT(refused({"--client", "alice"}), Contains("remove that entry"));

  fs::rename(root / "authority", scratch / "safe");
  CHECK_THAT(refused({"--node", "n2"}), Contains("authority/ca.crt"));
  fs::rename(scratch / "safe", root / "authority");
  write("authority/ca.key", read("nodes/n1/tls.key"));
  CHECK_THAT(refused({"--node", "n2"}), Contains("is not the key of"));
}

TEST_CASE_METHOD(Creating, "a node is renewed under the same authority, with the current tokens") {
  create({"--node", "n1"});
  const std::string authority = read("nodes/n1/ca.crt");
  const std::string key = read("nodes/n1/tls.key");
  fs::remove_all(root / "nodes/n1");
  create({"--client", "alice"});
  create({"--node", "n1"});
  CHECK(read("nodes/n1/ca.crt") == authority);
  CHECK(read("nodes/n1/tls.key") != key);
  CHECK(read_tls_files(root / "nodes/n1", TlsRole::kWorker).ok());
  CHECK_THAT(read("nodes/n1/tokens.yaml"),
             Contains(token_of("admin")) && Contains(token_of("alice")));
}

TEST_CASE_METHOD(Creating, "edits of each tokens.yaml survive the adding of a user") {
  create({"--node", "n1", "--node", "n2", "--node", "n3"});
  const std::string master = read("tokens.yaml") + "# mine\r\nops: {token: 0123456789abcdef}";
  write("tokens.yaml", master);
  const std::string own = read("nodes/n1/tokens.yaml") + "  quota: 1GiB\n";
  write("nodes/n1/tokens.yaml", own);
  fs::permissions(root / "nodes/n1/tokens.yaml", fs::perms(0640));
  fs::remove(root / "nodes/n2/tokens.yaml");
  fs::create_symlink("../../tokens.yaml", root / "nodes/n2/tokens.yaml");

  CHECK_THAT(create({"--client", "bob=2 GB"}), Contains("differ"));
  const std::string entry =
      fmt::format("bob:\n  role: client\n  token: \"{}\"\n  quota: 2 GB\n", token_of("bob"));
  CHECK(read("tokens.yaml") == master + '\n' + entry);
  CHECK(read("nodes/n1/tokens.yaml") == own + entry);
  CHECK(fs::status(root / "nodes/n1/tokens.yaml").permissions() == fs::perms(0640));
  CHECK(fs::is_symlink(root / "nodes/n2/tokens.yaml"));
  CHECK_THAT(read("nodes/n3/tokens.yaml"), Contains(entry));
}

TEST_CASE_METHOD(Creating,
                 "a tokens.yaml that can't take another entry is refused, and not shown") {
  create({"--node", "n1"});
  write("nodes/n1/tokens.yaml", GENERATE("{a: {token: hunter2}}\n", "a:\n  token: hunter2\n...\n",
                                         "a: [hunter2\n", "hunter2"));
  CHECK_THAT(refused({"--client", "bob"}),
             Contains("nodes/n1/tokens.yaml") && !Contains("hunter2"));
}

TEST_CASE_METHOD(Creating, "a run that can't write leaves nothing half made") {
  // With files of at most 512 bytes, tokens.yaml fits and a certificate doesn't.
  const std::string full_disk = "trap '' XFSZ; ulimit -f 1";
  CHECK_THAT(refused({"--node", "n1"}, full_disk), Contains("cannot write"));
  create({"--node", "n1"});
  CHECK_THAT(refused({"--client", "bob"}, full_disk), Contains("cannot write"));

  // The same limit now kills it.
  const std::string tokens = read("tokens.yaml");
  CHECK(run(command({"--client", "bob"}, "ulimit -c 0; ulimit -f 1")).status > 128);
  CHECK(read("tokens.yaml") == tokens);
  CHECK_FALSE(fs::exists(root / "users/bob"));
  create({"--client", "bob"});
  CHECK_FALSE(fs::exists(root / ".unfinished"));
}

TEST_CASE_METHOD(Creating, "runs at the same time all count") {
  std::list<Process> runs;
  for (const std::string name : {"a", "b", "c", "d"}) {
    runs.emplace_back(command({"--node", name, "--client", name}));
  }
  for (Process& each : runs) CHECK(each.wait() == 0);
  for (const std::string name : {"a", "b", "c", "d"}) {
    CHECK_THAT(read("tokens.yaml"), Contains(token_of(name)));
    CHECK(read("nodes/" + name + "/tokens.yaml") == read("tokens.yaml"));
    CHECK(read("nodes/" + name + "/ca.crt") == read("authority/ca.crt"));
  }
}

}  // namespace
}  // namespace opchain::testing
