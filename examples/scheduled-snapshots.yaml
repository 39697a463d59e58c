# After statefulset.yaml: a snapshot each night, of which the newest seven are kept.
# An old one is deleted only once the new one is ready, so the pool needs room for one more.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly-snapshots
spec:
  schedule: "17 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: nightly-snapshots
          restartPolicy: Never
          containers:
            - name: snapshot
              image: registry.example.com/kubectl:1.34  # any image with sh and kubectl
              env:
                - {name: CLAIM, value: data-diary-0}
                - {name: CLASS, value: moorage}
                - {name: KEEP, value: "7"}
              command: [sh, -euc]
              args:
                - |
                  [ "$KEEP" -ge 1 ]
                  # Only snapshots with this label are ever deleted.
                  uid=$(kubectl get pvc "$CLAIM" -o jsonpath='{.metadata.uid}')
                  new=$(kubectl create -o name -f - <<END
                  apiVersion: snapshot.storage.k8s.io/v1
                  kind: VolumeSnapshot
                  metadata:
                    generateName: $CLAIM-
                    labels: {nightly-of: "$uid"}
                  spec:
                    volumeSnapshotClassName: "$CLASS"
                    source: {persistentVolumeClaimName: "$CLAIM"}
                  END
                  )
                  # One that failed goes, or it would count as one of those that are kept.
                  kubectl wait "$new" --for=jsonpath='{.status.readyToUse}'=true --timeout=1h ||
                    { kubectl delete "$new" --wait=false; exit 1; }
                  all=$(kubectl get volumesnapshots -l "nightly-of=$uid" -o name --sort-by=.metadata.creationTimestamp)
                  set -- $all
                  while [ $# -gt "$KEEP" ]; do kubectl delete "$1" --wait=false; shift; done
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nightly-snapshots
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nightly-snapshots
rules:
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nightly-snapshots
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nightly-snapshots}
subjects:
  - {kind: ServiceAccount, name: nightly-snapshots}
