# One node of a cluster on a private network, to go with deploy/opchaind.service as
# /etc/opchain/opchaind.yaml. reference.yaml has the other settings.

listen:
  # For opchainctl on this node.
  - unix:/run/opchain/worker.sock
  # Every IPv4 interface, and port 7471 too. If the node has a public one, give its private address.
  - 0.0.0.0:7470

# Nothing is encrypted: whoever can watch this network can read the token and the tensors.
trusted_network: true

# The same token on every node. The service hands the worker a private copy of this file, so that
# it can stay readable by root alone.
token_file: token

data_dir: /var/lib/opchain
