"""Chooses the replica for a call. Serve copies this whole module into its proxies."""

import random

from ray.serve.request_router import FIFOMixin, PendingRequest, RequestRouter, RunningReplica


class AnyNodeRouter(FIFOMixin, RequestRouter):
    """Offers each call to two random replicas, of which Serve takes the less busy.

    Serve's own router stays on the node that was called until its replicas are full. Ours take
    far more calls than they can speak at once, so the other nodes would stand idle.
    """

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        if pending_request is not None:
            pending_request.routing_context.should_backoff = True  # if neither takes it
        return [random.sample(candidate_replicas, min(2, len(candidate_replicas)))]
