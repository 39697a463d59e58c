# A template, so that upgrades reach it. Let every move end before you remove it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumemoves.moorage.dev
  labels: {{ include "moorage.labels" . }}
spec:
  group: moorage.dev
  scope: Namespaced
  names: {kind: VolumeMove, singular: volumemove, plural: volumemoves}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: From, type: string, jsonPath: .status.source}
        - {name: To, type: string, jsonPath: .status.target}
        - {name: Progress, type: string, jsonPath: .status.progress}
        - {name: Estimate, type: string, jsonPath: .status.estimate}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: >-
            Moves claims, with their pods, or snapshots to another node or pool.
            Deleting it before the hand-over cancels it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: A VolumeMove can't be changed. Delete it, and make another.
                - rule: has(self.claims) != has(self.snapshots)
                  message: Give either claims or snapshots.
                - rule: "!has(self.failover) || !(has(self.snapshots) || has(self.node) || has(self.pool) || has(self.drainOf))"
                  message: A failover takes only claims, and goes to where their standby is.
              properties:
                claims:
                  description: Claims of this namespace, on one node. Their pods' other claims go too.
                  type: array
                  minItems: 1
                  maxItems: 64
                  items: {type: string, minLength: 1, maxLength: 253}
                snapshots:
                  description: VolumeSnapshots of this namespace, on one node. A group goes whole.
                  type: array
                  minItems: 1
                  maxItems: 64
                  items: {type: string, minLength: 1, maxLength: 253}
                node:
                  description: The node to go to. By default, the one with most room that can run the pods.
                  type: string
                  maxLength: 253
                pool:
                  description: The pool to go to. Without a node, that of the same node if it has one.
                  type: string
                  maxLength: 63
                failover:
                  description: >-
                    Promote the claims' standby, and lose what it lacks. Unless this is forced,
                    their node must be off or their disk dead. With auto, the standby must be recent too.
                  type: string
                  enum: [manual, auto, forced]
                drainOf:
                  description: The node whose drain began the move. Uncordoning it cancels the move.
                  type: string
                  maxLength: 253
            status:
              type: object
              # The rest is the order that the two nodes follow, and their reports.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                phase:
                  description: >-
                    Pending, Copying, Stopping, HandingOver, Starting, Finishing and Done;
                    or Cancelling, Restoring and Failed. A failover has Promoting before HandingOver.
                  type: string
                message: {description: "What it is doing or waiting for, or how it ended.", type: string}
                progress: {description: How far the present pass has come., type: string}
                estimate: {description: The time that the present pass has left., type: string}
                source: {description: The node that it moves from., type: string}
                target: {description: The node that it moves to., type: string}
                snapshotsLeft:
                  description: The first 100 of the claims' snapshots, which stay where they are.
                  type: array
                  items: {type: string}
