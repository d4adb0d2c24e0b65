# Every setting of opchaind. The lines in force are the defaults; those commented out are examples.
# A relative path starts from this file's folder. `opchaind --config FILE --check-config` checks a
# file and prints the result.

# unix:PATH, host:port or [v6]:port. By default, one Unix socket that only this user can reach.
# listen:
#   - unix:/run/opchain/worker.sock
#   - 127.0.0.1:7470
#   - "[::1]:7470"

# A folder with ca.crt, tls.crt and tls.key, as `opchainctl credentials create` makes for each node.
# Every TCP listener then speaks TLS, and only TLS.
# credentials: /etc/opchain/credentials

# Whether clients and peers must show a certificate from the same authority.
mutual_tls: false

# Every TCP listener needs tokens. These have names, roles and quotas. By default, tokens.yaml in the
# credentials, if it is there.
# named_tokens: tokens.yaml

# One token, which may do everything. `openssl rand -hex 16` makes one.
# token_file: token

# Allows listening beyond loopback without TLS, and NCCL and UCC, which have none, between hosts.
trusted_network: false

# Where other workers reach this one. By default, where the client reached it.
# advertise: node1.example:7470

# The best way for large tensors: shm, tcp or grpc. All but grpc listen on each listener's next port,
# or on PATH.bulk, too. With shm, clients on this host also send their ops through shared memory.
channel: shm

# This worker in errors and logs. By default, `advertise` or else the first listener.
# name: node1

# For all tensors. By default, three quarters of the memory of the machine or of its cgroup.
# memory_limit: 48GiB

# For one session's tensors on each device. By default, and at most, that device's limit.
# session_quota: 16GiB

# auto takes the GPUs that work, if any, and none takes none. With all, or a list of the driver's
# numbers, the worker doesn't start without them.
gpus: auto

# For all tensors on each GPU. By default, 9/10 of its memory.
# gpu_memory_limit: 40GiB

# Compute threads. By default, one for each CPU that the affinity mask and the cgroup allow.
# threads: 16

# Clients can load and save only below this folder. By default, nowhere.
# data_dir: /var/lib/opchain

# Compiled kernels are kept in this folder, which only the worker's user may have access to. By
# default, $XDG_CACHE_HOME/opchain or ~/.cache/opchain. An empty path keeps none.
# kernel_cache: /var/cache/opchain

# Which runs of pointwise ops become one kernel: off, hot or always. No result depends on it.
fusion: hot

# Shared libraries with custom ops. They run with all the rights of the worker.
# plugins: [/usr/local/lib/libexample_plugin.so]

# Where Prometheus finds /metrics. It needs a token, and TLS as any listener does. By default, nowhere.
# metrics: 127.0.0.1:9470

# text, or json for an object on each line.
log_format: text

# trace, debug, info, warning, error or off.
log_level: info

# How long work may go on after SIGTERM or SIGINT.
shutdown_grace: 10s

limits:
  # How far a client may run ahead, on one chain and in one session, before it has to wait.
  chain_ops: 8192
  chain_bytes: 8MiB
  session_ops: 131072
  session_bytes: 32MiB

  max_sessions: 1024
  max_objects: 16777216 # In one session.
  max_chains: 65536 # In one session.
  max_published: 1048576

  # Freed memory that a device keeps for reuse, and for how long.
  pool_bytes: 1GiB
  pool_idle: 2s

  # How long an id may be used without being defined, or an upload may stall.
  placeholder_timeout: 1m
  # How long a peer may be silent before its transfers and groups fail.
  peer_timeout: 10s
  # How long a connection may last without showing a token or a ticket.
  stranger_timeout: 10s
