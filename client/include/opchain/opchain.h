// The opchain client library: tensors that live on other machines, used like local arrays.
//
// Calls return at once, and the library runs ahead of the workers. It waits only where a comment
// says so, or when a chain has run out of credits. A wrong call throws opchain::Error and changes
// nothing. A failure on a worker is thrown by the futures that depend on it or, if there are none,
// by Cluster::sync() or close().
//
// Every class is a cheap handle. As with std::shared_ptr, threads may share what it refers to, and
// must not assign to a handle that another thread is using.
#pragma once

#include <opchain/cluster.h>
#include <opchain/device.h>
#include <opchain/dtype.h>
#include <opchain/error.h>
#include <opchain/files.h>
#include <opchain/function.h>
#include <opchain/future.h>
#include <opchain/gradient.h>
#include <opchain/group.h>
#include <opchain/ops.h>
#include <opchain/scalar.h>
#include <opchain/scope.h>
#include <opchain/shape.h>
#include <opchain/tensor.h>
