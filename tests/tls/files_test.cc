// Reading a credentials folder.
#include <absl/strings/str_replace.h>
#include <openssl/pem.h>

#include <catch2/catch.hpp>

#include "core/system/openssl.h"
#include "proto/tls.h"
#include "tests/support/authority.h"
#include "tests/support/scratch.h"

namespace opchain::testing {
namespace {

using Catch::Contains;

Result<TlsFiles> read(const TlsFiles& files, TlsRole role = TlsRole::kWorker) {
  const Scratch folder;
  return read_tls_files(save(files, folder.path()), role);
}

std::string encrypted_key() {
  const Owned<EVP_PKEY, EVP_PKEY_free> key(EVP_EC_gen("P-256"));
  const Owned<BIO, BIO_free> out(BIO_new(BIO_s_mem()));
  PEM_write_bio_PKCS8PrivateKey(out.get(), key.get(), EVP_aes_128_cbc(), "open", 4, nullptr,
                                nullptr);
  std::string text(BIO_ctrl_pending(out.get()), '\0');
  BIO_read(out.get(), text.data(), static_cast<int>(text.size()));
  return text;
}

TEST_CASE("credentials are read as people save them") {
  const Authority other, intermediate(&Authority::usual());
  TlsFiles clean = intermediate.issue();
  clean.authority = other.root() + clean.authority;
  using Edit = std::string (*)(const std::string&);
  const Edit edit = GENERATE(
      as<Edit>(), [](const std::string& pem) { return absl::StrReplaceAll(pem, {{"\n", "\r\n"}}); },
      [](const std::string& pem) { return "\xef\xbb\xbf" + pem; },
      [](const std::string& pem) { return "Bag Attributes\n  name: w\n\n" + pem + "\nthe end"; },
      [](const std::string& pem) {
        return absl::StrReplaceAll(pem, {{"END CERTIFICATE-----\n", "END CERTIFICATE-----"}});
      });
  const TlsFiles got =
      read({edit(clean.authority), edit(clean.certificate), edit(clean.key)}).value_or_throw();
  CHECK(got.authority == clean.authority);
  CHECK(got.certificate == clean.certificate);
  CHECK(got.key == clean.key);
}

TEST_CASE("a certificate and its key may be one file, under both names") {
  const TlsFiles clean = Authority::usual().issue();
  const std::string both = clean.key + clean.certificate;
  const TlsFiles got = read({clean.authority, both, both}).value_or_throw();
  CHECK(got.certificate == clean.certificate);
  CHECK(got.key == clean.key);
}

TEST_CASE("only a client may do without a certificate, and then without a key too") {
  const auto [authority, certificate, key] = Authority::usual().issue();
  CHECK(read({authority, "", ""}, TlsRole::kClient).ok());
  CHECK_FALSE(read({authority, "", ""}, TlsRole::kWorker).ok());
  CHECK_FALSE(read({authority, certificate, ""}, TlsRole::kClient).ok());
  CHECK_FALSE(read({authority, "", key}, TlsRole::kClient).ok());
}

TEST_CASE("a fault in the credentials is named with its file, and without the key") {
  const Authority& usual = Authority::usual();
  const auto [authority, certificate, key] = usual.issue();
  const std::vector<std::tuple<TlsFiles, std::string, std::string>> cases = {
      {{"", certificate, key}, "ca.crt", "No such file"},
      {{key, certificate, key}, "ca.crt", "no certificate"},
      {{authority, certificate.substr(0, 200), key}, "tls.crt", "damaged"},
      {{authority, certificate, certificate}, "tls.key", "no private key"},
      {{authority, certificate, key.substr(0, 150)}, "tls.key", "damaged"},
      {{authority, certificate, encrypted_key()}, "tls.key", "is encrypted"},
      {{authority, certificate, usual.issue().key}, "tls.key", "is not the key"},
      {{Authority().root(), certificate, key}, "tls.crt", "does not verify against ca.crt"},
      {usual.issue({.first_day = -2, .last_day = -1}), "tls.crt", "expired at 2"},
      {usual.issue({.first_day = 1, .last_day = 2}), "tls.crt", "not valid before 2"},
      {usual.issue({.usage = "clientAuth"}), "tls.crt", "not a server's"},
  };
  for (const auto& [files, file, fault] : cases) {
    CAPTURE(file, fault);
    const Status status = read(files).status();
    REQUIRE_FALSE(status.ok());
    CHECK_THAT(status.message(),
               Contains(file) && Contains(fault) && !Contains(key.substr(80, 12)));
  }
}

TEST_CASE("the expiry is that of the first certificate of the chain to run out") {
  const auto days_left = [](const wire::Tls& tls) {
    const auto left = tls.expiry() - std::chrono::system_clock::now();
    return std::chrono::round<std::chrono::days>(left).count();
  };
  const Authority intermediate(&Authority::usual());
  const auto tls = wire::Tls::make(intermediate.issue({.last_day = 7}));
  CHECK(days_left(*tls) == 7);
  tls->replace(intermediate.issue({.last_day = 500'000}));
  CHECK(days_left(*tls) == 100);
}

}  // namespace
}  // namespace opchain::testing
