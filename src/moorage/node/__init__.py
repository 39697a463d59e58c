"""The per-node reconcilers. They reach storage only through the driver's socket."""
