#include "client/ctl/credentials/certificates.h"

#include <absl/strings/str_join.h>
#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "core/limits.h"
#include "core/system/secrets.h"
#include "core/system/small_file.h"
#include "core/system/tls_files.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Buffer = Owned<BIO, BIO_free>;

constexpr int kAuthorityExtraDays = 3653;
// A certificate made here must be valid at once on a node whose clock is behind.
constexpr long kBackdateSeconds = 24L * 60 * 60;

// For the calls that no argument can make fail.
void require(bool succeeded) {
  if (succeeded) return;
  const char* const reason = ERR_reason_error_string(ERR_get_error());
  throw failure(ErrorCode::kInternal, "OpenSSL could not make a certificate: {}",
                reason != nullptr ? reason : "it gives no reason")
      .error();
}

template <class T>
T* checked(T* made) {
  require(made != nullptr);
  return made;
}

Key make_key() { return Key(checked(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"))); }

// All but its issuer, extensions and signature.
Certificate draft(const std::string& name, const Key& key, int days) {
  Certificate certificate(checked(X509_new()));
  X509* const x = certificate.get();
  // Only people read it: a node's names are checked against its alternative names.
  const std::string common_name = name.substr(0, ub_common_name);
  require(X509_set_version(x, X509_VERSION_3) == 1 && X509_set_pubkey(x, key.get()) == 1 &&
          ASN1_INTEGER_set_uint64(X509_get_serialNumber(x), random_number() | 1) == 1 &&
          X509_gmtime_adj(X509_getm_notBefore(x), -kBackdateSeconds) != nullptr &&
          X509_time_adj_ex(X509_getm_notAfter(x), days, 0, nullptr) != nullptr &&
          X509_NAME_add_entry_by_NID(X509_get_subject_name(x), NID_commonName, MBSTRING_UTF8,
                                     reinterpret_cast<const unsigned char*>(common_name.c_str()),
                                     -1, -1, 0) == 1);
  return certificate;
}

// In the syntax of x509v3_config(5).
using Extensions = std::vector<std::pair<int, std::string>>;

void sign(const Certificate& certificate, const Extensions& extensions, const Certificate& issuer,
          const Key& key) {
  require(X509_set_issuer_name(certificate.get(), X509_get_subject_name(issuer.get())) == 1);
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer.get(), certificate.get(), nullptr, nullptr, 0);
  for (const auto& [id, text] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        checked(X509V3_EXT_nconf_nid(nullptr, &context, id, text.c_str())));
    require(X509_add_ext(certificate.get(), extension.get(), -1) == 1);
  }
  require(X509_sign(certificate.get(), key.get(), EVP_sha256()) > 0);
}

std::string alternative_names(const std::vector<std::string>& hosts) {
  return absl::StrJoin(hosts, ",", [](std::string* names, const std::string& host) {
    in_addr ignored{};
    const bool is_ip = host.contains(':') || ::inet_pton(AF_INET, host.c_str(), &ignored) == 1;
    names->append(is_ip ? "IP:" : "DNS:").append(host);
  });
}

std::string expiry_of(const Certificate& certificate) {
  std::tm time{};
  require(ASN1_TIME_to_tm(X509_get0_notAfter(certificate.get()), &time) == 1);
  return fmt::format("{}-{:02}-{:02}", time.tm_year + 1900, time.tm_mon + 1, time.tm_mday);
}

KeyPair to_pem(const Certificate& certificate, const Key& key) {
  const auto text_of = [](const auto& write) {
    const Buffer buffer(checked(BIO_new(BIO_s_mem())));
    require(write(buffer.get()) == 1);
    char* data = nullptr;
    const long size = BIO_get_mem_data(buffer.get(), &data);
    return std::string(data, size);
  };
  return {text_of([&](BIO* out) { return PEM_write_bio_X509(out, certificate.get()); }),
          text_of([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          }),
          expiry_of(certificate)};
}

Buffer reader_of(const std::string& text) {
  return Buffer(checked(BIO_new_mem_buf(text.data(), static_cast<int>(text.size()))));
}

// Or else OpenSSL would ask on the terminal.
int no_password(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

}  // namespace

Authority Authority::make(int days) {
  Authority authority;
  authority.key_ = make_key();
  // With a name of its own, another cluster's certificate fails as a stranger's and not as forged.
  authority.certificate_ = draft("opchain authority " + random_secret().substr(0, 8),
                                 authority.key_, days + kAuthorityExtraDays);
  sign(authority.certificate_,
       {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"}},
       authority.certificate_, authority.key_);
  authority.files_ = to_pem(authority.certificate_, authority.key_);
  return authority;
}

Authority Authority::read(const std::filesystem::path& folder) {
  const auto text_of = [&](const char* file) {
    return read_small_file(folder / file, Limits::kMaxCredentialBytes).value_or_throw();
  };
  const auto unusable = [&](const char* file, std::string_view fault) {
    return failure(ErrorCode::kBadFile, "{} {}", quote((folder / file).native()), fault).error();
  };
  Authority authority;
  KeyPair& files = authority.files_;
  files.certificate = text_of(kAuthorityFile);
  files.key = text_of(kAuthorityKeyFile);
  // It is copied to every node and user.
  if (files.certificate.contains("PRIVATE KEY")) {
    throw unusable(kAuthorityFile, "holds a private key, and must hold only certificates");
  }

  X509* const certificate =
      PEM_read_bio_X509(reader_of(files.certificate).get(), nullptr, no_password, nullptr);
  if (certificate == nullptr) throw unusable(kAuthorityFile, "is not a PEM certificate");
  authority.certificate_.reset(certificate);
  files.expires = expiry_of(authority.certificate_);
  if (X509_check_ca(certificate) == 0) throw unusable(kAuthorityFile, "may not sign certificates");
  if (X509_cmp_current_time(X509_get0_notAfter(certificate)) <= 0) {
    throw unusable(kAuthorityFile, fmt::format("expired on {}; start a new folder", files.expires));
  }

  EVP_PKEY* const key =
      PEM_read_bio_PrivateKey(reader_of(files.key).get(), nullptr, no_password, nullptr);
  if (key == nullptr) throw unusable(kAuthorityKeyFile, "is not a PEM key without a password");
  authority.key_.reset(key);
  if (X509_check_private_key(certificate, key) != 1) {
    throw unusable(kAuthorityKeyFile, fmt::format("is not the key of {}", kAuthorityFile));
  }
  return authority;
}

KeyPair Authority::issue(const Subject& subject, int days) const {
  const Key key = make_key();
  const Certificate certificate = draft(subject.name, key, days);
  const ASN1_TIME* const own_end = X509_get0_notAfter(certificate_.get());
  if (ASN1_TIME_compare(X509_get0_notAfter(certificate.get()), own_end) > 0) {
    require(X509_set1_notAfter(certificate.get(), own_end) == 1);
  }
  // A node is a client too, when it dials a peer.
  const bool serves = !subject.hosts.empty();
  Extensions extensions = {{NID_basic_constraints, "critical,CA:FALSE"},
                           {NID_key_usage, "critical,digitalSignature"},
                           {NID_ext_key_usage, serves ? "serverAuth,clientAuth" : "clientAuth"},
                           {NID_subject_key_identifier, "hash"},
                           {NID_authority_key_identifier, "keyid,issuer"}};
  if (serves) extensions.emplace_back(NID_subject_alt_name, alternative_names(subject.hosts));
  sign(certificate, extensions, certificate_, key_);
  return to_pem(certificate, key);
}

}  // namespace opchain::ctl
