"""A user who keeps asking while the cluster is in trouble, and calls it stuck only much later."""

import httpx2 as httpx

from moorage.util.errors import MoorageError
from tests.support.cluster import Cluster
from tests.support.waiting import until

STUCK_SECONDS = 280

_END = "the-end"


def eventually(condition, what=None, timeout=STUCK_SECONDS):
    def holds():
        try:
            return condition()
        except (httpx.HTTPError, MoorageError) as error:
            raise AssertionError(error) from None

    return until(holds, timeout, what)


class PatientCluster(Cluster):
    def get(self, *arguments):
        return _patiently(super().get, *arguments)

    def list(self, *arguments, **query):
        return _patiently(super().list, *arguments, **query)

    def patch(self, *arguments, **change):
        return _patiently(super().patch, *arguments, **change)

    def delete(self, *arguments):
        _patiently(super().delete, *arguments)

    def create(self, kind, name, **body):
        create = super().create
        # A request that got no answer may have taken effect.
        return eventually(lambda: self.get(kind, name) or create(kind, name, **body))

    def sh(self, pod, script):
        """`kubectl exec` sometimes drops the end of its output and still succeeds."""
        command = ("exec", "-n", self.namespace, pod, "--", "sh", "-c", f"{script}; echo {_END}")

        def whole():
            output = self.sandbox.kubectl(*command)
            return output.endswith(f"{_END}\n") and output

        return eventually(whole, f"{script} in {pod}").removesuffix(f"{_END}\n")

    def bound(self, claim):
        eventually(lambda: self.get("pvc", claim)["status"]["phase"] == "Bound", f"{claim} Bound")
        return super().bound(claim)

    def remove(self, kind, *names):
        for name in names:
            self.delete(kind, name)
        eventually(lambda: not any(self.get(kind, name) for name in names), f"{names} to go")


def _patiently(call, *arguments, **options):
    return eventually(lambda: [call(*arguments, **options)], f"{arguments}")[0]
