#include "proto/bulk/tls_fault.h"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "core/text.h"

namespace opchain::wire {
namespace {

std::string expected_name(SSL* session) {
  X509_VERIFY_PARAM* const expected = SSL_get0_param(session);
  if (const char* const host = X509_VERIFY_PARAM_get0_host(expected, 0)) return host;
  char* const ip = X509_VERIFY_PARAM_get1_ip_asc(expected);
  std::string name = ip == nullptr ? "" : ip;
  OPENSSL_free(ip);
  return name;
}

std::string certificate_fault(SSL* session, long error) {
  switch (error) {
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
      return "its certificate is from another authority than those in ca.crt";
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return fmt::format("its certificate is not for {}; NAME@HOST:PORT expects another name",
                         quote(expected_name(session)));
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return "its certificate has expired";
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return "its certificate is not valid yet; are the clocks right?";
    default:
      return fmt::format("its certificate is unfit: {}", X509_verify_cert_error_string(error));
  }
}

}  // namespace

std::string tls_fault(SSL* session) {
  const unsigned long error = ERR_peek_error();
  ERR_clear_error();
  if (const long result = SSL_get_verify_result(session); result != X509_V_OK) {
    return certificate_fault(session, result);
  }
  switch (ERR_GET_REASON(error)) {
    case SSL_R_WRONG_VERSION_NUMBER:
    case SSL_R_PACKET_LENGTH_TOO_LONG:
    case SSL_R_HTTP_REQUEST:
      return "it doesn't speak TLS, so it has no credentials";
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
      return "it showed no certificate, and `mutual_tls` demands one";
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
      return "it demands a client certificate";
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
      return "it doesn't trust the authority of this end's certificate";
    default:
      const char* const reason = ERR_reason_error_string(error);
      return reason == nullptr ? "TLS failed" : reason;
  }
}

}  // namespace opchain::wire
