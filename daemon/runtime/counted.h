// Shared ownership within the worker's one control thread, without atomics.
#pragma once

#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>

namespace opchain::daemon {

template <class T>
using Counted = boost::intrusive_ref_counter<T, boost::thread_unsafe_counter>;

template <class T>
using Ref = boost::intrusive_ptr<T>;

}  // namespace opchain::daemon
