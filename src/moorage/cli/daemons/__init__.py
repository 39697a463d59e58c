"""The commands that run until they are stopped. Each is a module here, with a `main`."""

DAEMONS = {
    "node": "Run a node's agent: the CSI driver and its reconcilers.",
    "controller": "Run the controller, which admits claims and routes them to their nodes.",
    "driver": "Serve CSI alone, with no cluster.",
    "sidecar": "Provision, snapshot, resize and register for any CSI driver's socket.",
}
