#include "core/system/tls_files.h"

#include <absl/strings/str_replace.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/system/openssl.h"
#include "core/system/small_file.h"
#include "core/text.h"

namespace opchain {
namespace {

namespace fs = std::filesystem;
using Bio = Owned<BIO, BIO_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Certificates = std::vector<Owned<X509, X509_free>>;

// A distribution's whole bundle of authorities fits.
constexpr std::size_t kMaxFileBytes = 1 << 20;
constexpr std::array kKeyTypes = {EVP_PKEY_RSA, EVP_PKEY_RSA_PSS, EVP_PKEY_EC, EVP_PKEY_ED25519,
                                  EVP_PKEY_ED448};

Status bad(const fs::path& file, std::string_view fault) {
  ERR_clear_error();
  return failure(ErrorCode::kBadFile, "{} {}", quote(file.native()), fault);
}

template <class Print>
std::string printed(Print print) {
  const Bio out(BIO_new(BIO_s_mem()));
  print(out.get());
  char* text = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(out.get(), &text));
  return {text, size};
}

// OpenSSL skips text around a block, but sees only one that starts a line. That isn't so after a
// byte order mark, or where files without a last newline were joined.
Result<Bio> open_pem(const fs::path& file) {
  const Result<std::string> text = read_small_file(file, kMaxFileBytes);
  if (!text.ok()) return text.status();
  const std::string tidy =
      absl::StrReplaceAll(*text, {{"\r", ""}, {"-----BEGIN ", "\n-----BEGIN "}});
  Bio in(BIO_new(BIO_s_mem()));
  BIO_write(in.get(), tidy.data(), static_cast<int>(tidy.size()));
  BIO_set_mem_eof_return(in.get(), 0);
  return in;
}

// Without this, OpenSSL would prompt on the terminal.
int decline_passphrase(char* /*out*/, int /*size*/, int /*writing*/, void* asked) {
  *static_cast<bool*>(asked) = true;
  return -1;
}

Result<Certificates> read_certificates(const fs::path& file) {
  const Result<Bio> in = open_pem(file);
  if (!in.ok()) return in.status();
  Certificates all;
  bool asked = false;
  ERR_clear_error();
  while (X509* const one = PEM_read_bio_X509_AUX(in->get(), nullptr, decline_passphrase, &asked)) {
    all.emplace_back(one);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return bad(file, "holds a damaged certificate");
  }
  if (all.empty()) return bad(file, "holds no certificate in PEM form");
  ERR_clear_error();
  return all;
}

Result<Key> read_key(const fs::path& file) {
  const Result<Bio> in = open_pem(file);
  if (!in.ok()) return in.status();
  bool asked = false;
  Key key(PEM_read_bio_PrivateKey(in->get(), nullptr, decline_passphrase, &asked));
  if (asked) return bad(file, "is encrypted; `openssl pkey` writes a copy without the passphrase");
  if (key == nullptr) return bad(file, "holds no private key in PEM form, or a damaged one");
  if (!std::ranges::contains(kKeyTypes, EVP_PKEY_get_base_id(key.get()))) {
    return bad(file, "holds a key that is neither RSA, ECDSA nor EdDSA");
  }
  return key;
}

std::string to_pem(const Certificates& certificates) {
  return printed([&](BIO* out) {
    for (const auto& one : certificates) PEM_write_bio_X509(out, one.get());
  });
}

std::string to_text(const ASN1_TIME* time) {
  return printed([&](BIO* out) { ASN1_TIME_print_ex(out, time, ASN1_DTFLGS_ISO8601); });
}

// As the other end of a connection will, if it trusts the same authorities.
Status verify(const fs::path& folder, const Certificates& chain, const Certificates& authorities,
              TlsRole role) {
  const Owned<X509_STORE, X509_STORE_free> store(X509_STORE_new());
  for (const auto& one : authorities) X509_STORE_add_cert(store.get(), one.get());
  const auto free_list = [](STACK_OF(X509) * list) { sk_X509_free(list); };
  const std::unique_ptr<STACK_OF(X509), decltype(free_list)> shown(sk_X509_new_null());
  for (const auto& one : chain) sk_X509_push(shown.get(), one.get());

  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  X509_STORE_CTX_init(check.get(), store.get(), chain.front().get(), shown.get());
  X509_STORE_CTX_set_default(check.get(), role == TlsRole::kWorker ? "ssl_server" : "ssl_client");
  X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(check.get()), kTlsSecurityLevel);
  if (X509_verify_cert(check.get()) == 1) return {};

  const X509* const culprit = X509_STORE_CTX_get_current_cert(check.get());
  const bool is_authority = std::ranges::any_of(authorities, [&](const auto& one) {
    return culprit != nullptr && X509_cmp(one.get(), culprit) == 0;
  });
  const fs::path file = folder / (is_authority ? kAuthorityFile : kCertificateFile);
  switch (const int error = X509_STORE_CTX_get_error(check.get())) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return bad(file, "expired at " + to_text(X509_get0_notAfter(culprit)));
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return bad(file, fmt::format("is not valid before {}; is this host's clock right?",
                                   to_text(X509_get0_notBefore(culprit))));
    case X509_V_ERR_INVALID_PURPOSE:
      return bad(file, role == TlsRole::kWorker ? "is not a server's certificate"
                                                : "is not a client's certificate");
    default:
      return bad(folder / kCertificateFile,
                 fmt::format("does not verify against {} beside it: {}", kAuthorityFile,
                             X509_verify_cert_error_string(error)));
  }
}

// A link that leads nowhere counts, so that it is reported.
bool is_there(const fs::path& file) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(file, ignored));
}

}  // namespace

Result<TlsFiles> read_tls_files(const fs::path& folder, TlsRole role) {
  const Result<Certificates> authorities = read_certificates(folder / kAuthorityFile);
  if (!authorities.ok()) return authorities.status();
  if (role == TlsRole::kClient && !is_there(folder / kCertificateFile) &&
      !is_there(folder / kKeyFile)) {
    return TlsFiles{to_pem(*authorities), "", ""};
  }

  const Result<Certificates> chain = read_certificates(folder / kCertificateFile);
  if (!chain.ok()) return chain.status();
  const Result<Key> key = read_key(folder / kKeyFile);
  if (!key.ok()) return key.status();
  if (X509_check_private_key(chain->front().get(), key->get()) != 1) {
    return bad(folder / kKeyFile,
               fmt::format("is not the key of the first certificate in {}", kCertificateFile));
  }
  OPCHAIN_RETURN_IF_FAILED(verify(folder, *chain, *authorities, role));
  return TlsFiles{to_pem(*authorities), to_pem(*chain), printed([&](BIO* out) {
                    PEM_write_bio_PrivateKey(out, key->get(), nullptr, nullptr, 0, nullptr,
                                             nullptr);
                  })};
}

}  // namespace opchain
