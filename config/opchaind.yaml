# The packaged worker's settings, in /etc/opchain/opchaind.yaml. As it stands, only root and the
# user opchain can reach the worker, and only on this node.
#
# /usr/share/doc/opchain has deployment.md, on making a cluster, and examples/reference.yaml, with
# every setting. `systemctl reload opchaind` applies tokens, certificates and log_level; the rest
# take a restart.

listen:
  - unix:/run/opchain/worker.sock
  # Every IPv4 interface, and port 7471 too. It needs credentials.
  # - 0.0.0.0:7470

# This node's folder from `opchainctl credentials create`, which turns TLS on.
# credentials: /etc/opchain/credentials
# mutual_tls: true

# Clients can load and save only below this folder. By default, nowhere.
# data_dir: /var/lib/opchain
