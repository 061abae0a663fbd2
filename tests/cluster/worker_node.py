"""Joins a Ray cluster as a node with one CPU: python -m tests.cluster.worker_node HEAD OWN_IP.

`ray start` would need Ray's multi-node mode, in which it looks for its own address by way of a
public DNS server. This starts the node as ray.cluster_utils does, with that mode off.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    head, own_ip = sys.argv[1:]
    parameters = RayParams(
        gcs_address=head,
        node_ip_address=own_ip,
        num_cpus=1,
        num_gpus=0,
        object_store_memory=2**27,
        include_log_monitor=False,  # the head's reads the same folder
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
    )
    node = Node(parameters, head=False)
    signal.pause()
