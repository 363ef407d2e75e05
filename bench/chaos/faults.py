"""The faults, and the one thing that an operator may do about them: start a machine that has stopped."""

import random
import signal
import threading
from collections import Counter

from agentruntime.cluster import children
from tests.support.cluster import send
from tests.support.services import until

# In each hundred. The dear ones are few, since the cluster takes a while to start on a small machine.
MIX = {
    "kill_session_actor": 30,
    "kill_runner": 18,
    "kill_task_worker": 8,
    "freeze_session_actor": 11,
    "freeze_runner": 9,
    "freeze_api": 3,
    "freeze_node": 2,
    "freeze_postgres": 2,
    "restart_postgres": 3,
    "crash_postgres": 2,
    "restart_redis": 4,
    "restart_s3": 2,
    "kill_api": 2,
    "deploy_api": 1,
    "kill_node": 2,
    "kill_head": 0.5,
    "kill_cluster": 0.5,
}


def plan(count, seed, without=()):
    """Every kind in its proportion, and at least once if there is room, in a random order."""
    mix = {kind: share for kind, share in MIX.items() if kind not in without}
    kinds = list(mix) + [kind for kind, share in mix.items() for _ in range(round(share * count / 100) - 1)]
    kinds = (kinds + ["kill_session_actor"] * count)[:count]
    random.Random(seed).shuffle(kinds)
    return kinds


class Faults:
    """Each fault gives whether it found something to strike. Freezes last on while other faults happen."""

    def __init__(self, cluster, nodes, apis, postgres, redis, s3, lease_seconds, seed):
        self.cluster, self.nodes, self.apis = cluster, nodes, apis
        self.postgres, self._redis, self._s3 = postgres, redis, s3
        self._lease_seconds, self._random = lease_seconds, random.Random(seed)
        self._thaws = []
        self.done = Counter()

    def strike(self, kind):
        if struck := getattr(self, kind)() is not False:
            self.done[kind] += 1
        return struck

    def start_machines(self):
        cluster = self.cluster
        if not cluster.head.running:
            cluster.start_head()
        for machine in (*self.nodes, *self.apis):
            if not machine.running:
                machine.kill()
                machine.start()

    def thaw_all(self):
        for timer in self._thaws:
            timer.join()

    def _one(self, choices):
        return [self._random.choice(choices)] if choices else []

    def _workers(self, *prefixes):
        return self._one([process for process in self.cluster.processes(prefixes) if process.status() != "stopped"])

    @staticmethod
    def _kill(processes):
        send(processes, "kill")
        return bool(processes)

    def _freeze(self, processes, leases=(0.2, 0.5, 1.5, 2)):
        """For less than a lease, or for long enough to be replaced and then come back."""
        send(processes, "suspend")
        seconds = self._lease_seconds * self._random.choice(leases)
        self._thaws.append(threading.Timer(seconds, send, (processes, "resume")))
        self._thaws[-1].start()
        return bool(processes)

    def kill_session_actor(self):
        return self._kill(self._workers("ray::SessionActor"))

    def kill_runner(self):
        return self._kill(self._workers("ray::Runner"))

    def kill_task_worker(self):
        return self._kill(self._workers("ray::wire") or self._workers("ray::IDLE"))

    def freeze_session_actor(self):
        return self._freeze(self._workers("ray::SessionActor"))

    def freeze_runner(self):
        return self._freeze(self._workers("ray::Runner"))

    def freeze_api(self):
        return self._freeze(self._random.choice(self.apis).processes())

    def freeze_node(self):
        return self._freeze(self._random.choice(self.nodes).processes())

    def freeze_postgres(self):
        self._freeze(self.postgres.processes(), leases=(0.2, 1.2))
        self._thaws[-1].join()

    def restart_postgres(self):
        self.postgres.restart()

    def crash_postgres(self):
        children.kill(self.postgres.processes())
        self.postgres.restart()

    def restart_redis(self):
        self._redis.start()

    def restart_s3(self):
        self._s3.start()

    def kill_api(self):
        self._random.choice(self.apis).kill()

    def deploy_api(self):
        ready = self._one([api for api in self.apis if api.ready])
        for api in ready:
            for process in api.processes():
                if process.pid == api.child.pid:
                    process.send_signal(signal.SIGTERM)
        return bool(ready)

    def kill_node(self):
        self._random.choice(self.nodes).kill()

    def kill_head(self):
        """The nodes and API processes must notice, and end by themselves. Then a head can start on this machine."""
        self.cluster.head.kill()
        until(lambda: not any(machine.running for machine in (*self.nodes, *self.apis)), 120)

    def kill_cluster(self):
        send(self.cluster.processes(), "suspend")
        for machine in self.cluster.machines:
            machine.kill()
