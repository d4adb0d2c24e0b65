#include "proto/convert.h"

#include <algorithm>

#include "core/limits.h"
#include "core/text.h"

namespace opchain::wire {
namespace {

static_assert(static_cast<int>(DType::kFloat64) == v1::DType_MAX);
static_assert(static_cast<int>(ErrorCode::kDraining) == v1::ErrorCode_MAX);
static_assert(static_cast<int>(Cause::kDivisionByZero) == v1::Error::Cause_MAX);

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

Result<DType> decode(v1::DType dtype) {
  if (dtype == v1::DTYPE_UNSPECIFIED || !v1::DType_IsValid(dtype)) {
    return invalid("{} is not a dtype", static_cast<int>(dtype));
  }
  return static_cast<DType>(dtype);
}

Status decode(const google::protobuf::RepeatedField<std::int64_t>& values, Dims& out) {
  if (static_cast<std::size_t>(values.size()) > Limits::kMaxRank) {
    return invalid("a tensor has at most {} dimensions, not {}", Limits::kMaxRank, values.size());
  }
  out.assign(values.begin(), values.end());
  return {};
}

void encode(const Scalar& scalar, v1::Scalar& out) {
  std::visit(Overloaded{[&](bool value) { out.set_boolean(value); },
                        [&](std::int64_t value) { out.set_integer(value); },
                        [&](std::uint64_t value) { out.set_unsigned_integer(value); },
                        [&](double value) { out.set_real(value); }},
             scalar.value());
}

Result<Scalar> decode(const v1::Scalar& scalar) {
  if (scalar.has_boolean()) return Scalar(scalar.boolean());
  if (scalar.has_integer()) return Scalar(scalar.integer());
  if (scalar.has_unsigned_integer()) return Scalar(scalar.unsigned_integer());
  if (scalar.has_real()) return Scalar(scalar.real());
  return invalid("a scalar has no value");
}

void encode(const IndexEntry& entry, v1::Index& out) {
  std::visit(Overloaded{[&](std::int64_t position) { out.set_position(position); },
                        [&](const Slice& slice) {
                          out.mutable_slice()->set_step(slice.step);
                          if (slice.start) out.mutable_slice()->set_start(*slice.start);
                          if (slice.stop) out.mutable_slice()->set_stop(*slice.stop);
                        },
                        [&](NewAxis) { out.set_new_axis(true); },
                        [&](Ellipsis) { out.set_ellipsis(true); }},
             entry);
}

Result<IndexEntry> decode(const v1::Index& entry) {
  if (entry.has_position()) return IndexEntry(entry.position());
  if (entry.has_new_axis()) return IndexEntry(kNewAxis);
  if (entry.has_ellipsis()) return IndexEntry(kEllipsis);
  if (!entry.has_slice()) return invalid("an index entry has no value");
  Slice slice;
  if (entry.slice().has_start()) slice.start = entry.slice().start();
  if (entry.slice().has_stop()) slice.stop = entry.slice().stop();
  if (entry.slice().has_step()) slice.step = entry.slice().step();
  return IndexEntry(slice);
}

template <class Messages, class Values>
Status decode_each(const Messages& messages, Values& out) {
  for (const auto& message : messages) {
    const auto value = decode(message);
    if (!value.ok()) return value.status();
    out.push_back(*value);
  }
  return {};
}

}  // namespace

void encode(const Status& error, v1::Error& out) {
  const ErrorDetails& details = error.details();
  out.set_code(static_cast<v1::ErrorCode>(details.code));
  // Protobuf refuses a whole message over one string that isn't UTF-8.
  out.set_message(printable(details.message));
  out.set_op(printable(details.op));
  out.set_worker(printable(details.worker));
  out.set_id(details.id);
  out.set_cause(static_cast<v1::Error::Cause>(details.cause));
  out.set_origin(details.origin);
}

Status decode(const v1::Error& error) {
  // A newer worker may have codes that this side doesn't know.
  const bool known = error.code() != 0 && v1::ErrorCode_IsValid(error.code());
  const bool known_cause = v1::Error::Cause_IsValid(error.cause());
  return Status(ErrorDetails{known ? static_cast<ErrorCode>(error.code()) : ErrorCode::kFailed,
                             error.message(), error.op(), error.worker(), error.id(),
                             known_cause ? static_cast<Cause>(error.cause()) : Cause::kOther,
                             error.origin()});
}

void encode(const TensorSpec& spec, v1::TensorSpec& out) {
  out.set_dtype(static_cast<v1::DType>(spec.dtype));
  out.mutable_shape()->Add(spec.shape.begin(), spec.shape.end());
}

void encode(const TensorInfo& info, v1::TensorSpec& out) {
  encode(TensorSpec::of(info), out);
  out.set_name(info.name);
}

Result<TensorSpec> decode(const v1::TensorSpec& spec) {
  const Result<DType> dtype = decode(spec.dtype());
  if (!dtype.ok()) return dtype.status();
  TensorSpec result{*dtype, {}};
  OPCHAIN_RETURN_IF_FAILED(decode(spec.shape(), result.shape));
  OPCHAIN_RETURN_IF_FAILED(validate(result));
  return result;
}

void encode(const Ticket& ticket, v1::Ticket& out) {
  out.set_session(ticket.session);
  out.set_id(ticket.id);
  out.set_proof(ticket.proof);
  out.set_incarnation(ticket.incarnation);
}

Ticket decode(const v1::Ticket& ticket) {
  return {ticket.session(), ticket.id(), ticket.proof(), ticket.incarnation()};
}

void encode(const Attributes& attributes, v1::Attributes& out) {
  if (attributes.dtype) out.set_dtype(static_cast<v1::DType>(*attributes.dtype));
  out.mutable_shape()->Add(attributes.shape.begin(), attributes.shape.end());
  if (attributes.axes) {
    out.mutable_axes()->mutable_values()->Add(attributes.axes->begin(), attributes.axes->end());
  }
  out.set_keepdims(attributes.keepdims);
  for (const Scalar& scalar : attributes.scalars) encode(scalar, *out.add_scalars());
  for (const IndexEntry& entry : attributes.index) encode(entry, *out.add_index());
  out.mutable_strides()->Add(attributes.strides.begin(), attributes.strides.end());
  out.set_offset(attributes.offset);
  out.set_descending(attributes.descending);
  out.set_right(attributes.right);
  if (!attributes.name.empty()) out.set_name(attributes.name);
  if (!attributes.path.empty()) out.set_path(attributes.path);
  for (const std::string& name : attributes.names) out.add_names(name);
  if (attributes.peer) {
    out.mutable_peer()->set_address(attributes.peer->address);
    encode(attributes.peer->ticket, *out.mutable_peer()->mutable_ticket());
    out.mutable_peer()->set_local(attributes.peer->bulk.local);
    out.mutable_peer()->set_bulk(attributes.peer->bulk.address);
  }
  if (attributes.part) encode(*attributes.part, *out.mutable_part());
  if (attributes.plan) encode(*attributes.plan, *out.mutable_plan());
  out.set_scope(attributes.scope);
}

Status decode(const v1::Attributes& attributes, Attributes& out) {
  if (attributes.dtype() != v1::DTYPE_UNSPECIFIED) {
    const Result<DType> dtype = decode(attributes.dtype());
    if (!dtype.ok()) return dtype.status();
    out.dtype = *dtype;
  }
  OPCHAIN_RETURN_IF_FAILED(decode(attributes.shape(), out.shape));
  if (attributes.has_axes()) {
    OPCHAIN_RETURN_IF_FAILED(decode(attributes.axes().values(), out.axes.emplace()));
  }
  out.keepdims = attributes.keepdims();
  OPCHAIN_RETURN_IF_FAILED(decode_each(attributes.scalars(), out.scalars));
  OPCHAIN_RETURN_IF_FAILED(decode_each(attributes.index(), out.index));
  OPCHAIN_RETURN_IF_FAILED(decode(attributes.strides(), out.strides));
  out.offset = attributes.offset();
  out.descending = attributes.descending();
  out.right = attributes.right();
  const auto is_too_long = [](const std::string& text) {
    return text.size() > Limits::kMaxPathBytes;
  };
  if (is_too_long(attributes.path()) || std::ranges::any_of(attributes.names(), is_too_long)) {
    return invalid("a path, or a tensor's name, has at most {} bytes", Limits::kMaxPathBytes);
  }
  out.name = attributes.name();
  out.path = attributes.path();
  out.names.assign(attributes.names().begin(), attributes.names().end());
  if (attributes.has_peer()) {
    const v1::Peer& peer = attributes.peer();
    out.peer = std::make_shared<Peer>(
        Peer{peer.address(), decode(peer.ticket()), {peer.local(), peer.bulk()}});
  }
  if (attributes.has_part())
    OPCHAIN_RETURN_IF_FAILED(decode(attributes.part(), out.part.emplace()));
  if (attributes.has_plan()) out.plan = std::make_shared<GroupPlan>(decode(attributes.plan()));
  out.scope = attributes.scope();
  return {};
}

}  // namespace opchain::wire
